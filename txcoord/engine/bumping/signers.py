"""Hand out signers, and remember those that are down, so that none delays a pass twice."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from txcoord.engine.context import Pass
from txcoord.errors import SignerError
from txcoord.policy.states import AlarmCode
from txcoord.signing import (
    LocalSigner,
    NamedSigner,
    Signer,
    SignerTimeout,
    TimeoutSigner,
    UnsignedInput,
)

FUNDING = ""
"""The name under which the funding's own signer is remembered."""


class Signers:
    def __init__(self, run: Pass) -> None:
        self.run = run
        self._before: dict[str, tuple[int, str]] = run.state.signers_down
        self._asked: set[str] = set()
        # The funding's signer counts as down until it signs. Another only while it is needed.
        self._down = {name: each for name, each in self._before.items() if name == FUNDING}

    def funding(self) -> Signer:
        signer = self.run.services.signer
        if signer is None:
            raise SignerError("This worker has no key: set KEY or KEY_FILE on it.")
        if isinstance(signer, LocalSigner):
            return signer
        return TimeoutSigner(signer, self.run.settings.signer_timeout_seconds)

    def named(self, name: str) -> NamedSigner:
        if name not in self.run.services.signers:
            raise SignerError("This worker does not have it in SIGNERS.")
        return self.run.services.signers[name]

    def is_resting(self, name: str) -> bool:
        """Whether it has timed out lately, or has failed in the pass before this one."""
        until, message = self._before.get(name, (0, ""))
        if until:
            self._down[name] = (until if until > time.time() else 0, message)
            self.run.retry_soon = True
        return bool(until)

    def rest_for_a_pass(self, name: str) -> None:
        """Let the next pass turn to the other ways to pay, and to the other requests."""
        if name in self._down:
            until, message = self._down[name]
            self._down[name] = (until or 1, message)
            self.run.more |= not until

    @contextmanager
    def asking(self, name: str, *, proves_health: bool = True) -> Iterator[None]:
        """Note whether the signer works. One that cannot sign a particular input does."""
        until, message = self._down.get(name) or self._before.get(name, (0, ""))
        if until > time.time():
            self.run.retry_soon = True
            raise SignerError(message)
        self.run.lease.keep()
        self._asked.add(name)
        try:
            yield
        except UnsignedInput:
            raise
        except SignerError as error:
            self.run.retry_soon = True
            rest = int(time.time()) + self.run.settings.retry_seconds
            self._down[name] = (rest if isinstance(error, SignerTimeout) else 0, str(error))
            raise
        else:
            # A locked wallet answers questions, and still does not sign.
            if proves_health:
                self._down.pop(name, None)
            elif message:
                self._down[name] = (0, message)

    def report(self, *, is_partial: bool) -> None:
        if is_partial:  # A request that was left out may need one that was down.
            unasked = {name: self._before[name] for name in self._before.keys() - self._asked}
            self._down = unasked | self._down
        self.run.state.signers_down = self._down
        said = " ".join(
            f"{name}: {text}" if name else text for name, (_, text) in self._down.items()
        )
        advice = "Transactions are still sent and tracked, and speedups resume once it signs."
        self.run.set_alarm(AlarmCode.SIGNER_UNAVAILABLE, said and f"{said} {advice}")
