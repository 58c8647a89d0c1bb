"""Every error that txcoord raises on purpose."""


class CoordinatorError(Exception):
    """Base class: the message says what was wrong and what to do."""


class InvalidInput(CoordinatorError):
    """A value was refused, and nothing was stored."""


class InvalidTransaction(InvalidInput):
    """The bytes are not one complete, signed transaction."""


class InvalidAnchor(InvalidInput):
    """The named output cannot serve as an anchor."""


class InvalidFunding(InvalidInput):
    """The coin is spent, foreign or too small, or the funding cannot cover a withdrawal."""


class AlreadyRegistered(InvalidInput):
    """The same transaction, watch or withdrawal exists with other options."""


class NotFound(CoordinatorError):
    """No such transaction, watch, withdrawal or notification."""


class WrongState(CoordinatorError):
    """The request makes no sense in the record's present state."""


class InvalidSettings(CoordinatorError):
    """A setting is missing or outside its limits."""


class WrongNetwork(InvalidSettings):
    """The settings, the database and the node do not agree on the network."""


class SignerError(CoordinatorError):
    """The signer is down, or returned something other than what was asked."""


class NodeError(CoordinatorError):
    """The node gave no usable answer."""


class NodeUnavailable(NodeError):
    """No answer came, so the call may or may not have had its effect."""


class RpcError(NodeError):
    """The node answered with an error. Only `code` may decide anything."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"The node answered {self.code}: {self.message}"
