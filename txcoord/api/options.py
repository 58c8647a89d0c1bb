"""Every option that a caller may give, with its type, its limits and its description.

The signatures of the public class, the HTTP bodies, OpenAPI, the command line and the admin's
forms all derive from these models. An option is a field, and the docstring under it is its help.
`Field(repr=False)` marks one that may hold a secret, which no error, page or audit entry shows.
"""

import json
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    model_validator,
)

from txcoord.conf import VIEW_BLOCKS
from txcoord.errors import InvalidInput
from txcoord.policy.relay import LOCKTIME_IS_A_TIME
from txcoord.rawtx import MAX_MONEY, Outpoint, Tx, decode, parse_transaction, parse_txid
from txcoord.signing import AnchorFields
from txcoord.validation import check_storable, describe

MAX_CONTEXT_BYTES = 16 * 1024
MAX_CONTEXT_DEPTH = 20
MAX_GATES = 100
MAX_GAP_LIMIT = 25_000
MAX_BATCH = 10_000
MAX_REPLACEMENTS = 500
MAX_LADDER_BYTES = 8_000_000


def _whole(value: object) -> object:
    if isinstance(value, bool | float):
        raise ValueError("it must be a whole number")
    return value


def _height(value: int) -> int:
    if value >= LOCKTIME_IS_A_TIME:
        raise ValueError("it must be a block height, not a time")
    return value


def _context(context: Any) -> Any:
    check_storable(context, "context", MAX_CONTEXT_DEPTH, MAX_CONTEXT_BYTES)
    return json.loads(json.dumps(context))


def _ladder(given: object) -> object:
    if not isinstance(given, list | tuple):
        return () if given is None else given
    if len(given) > MAX_REPLACEMENTS:
        raise ValueError(f"there may be {MAX_REPLACEMENTS} of them")
    if sum(len(each) for each in given if isinstance(each, str | bytes)) > 2 * MAX_LADDER_BYTES:
        raise ValueError(f"together they may have {MAX_LADDER_BYTES:,} bytes")
    return given


@dataclass(frozen=True)
class Unit:
    """Names what a value stands for, as the HEIGHT in `--deadline HEIGHT`."""

    name: str


Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Height = Annotated[Whole, AfterValidator(_height), Unit("HEIGHT")]
Depth = Annotated[int, Field(ge=1, le=VIEW_BLOCKS), BeforeValidator(_whole), Unit("DEPTH")]
Blocks = Annotated[int, Field(ge=0, le=1_000_000), BeforeValidator(_whole), Unit("BLOCKS")]
Amount = Annotated[int, Field(ge=0, le=MAX_MONEY), BeforeValidator(_whole), Unit("SATS")]
Vout = Annotated[int, Field(ge=0, le=1_000_000), BeforeValidator(_whole), Unit("VOUT")]
Context = Annotated[Any, AfterValidator(_context)]
Txid = Annotated[str, AfterValidator(parse_txid), Unit("TXID")]
OutpointText = Annotated[
    str, AfterValidator(lambda text: str(Outpoint.parse(text))), Unit("TXID:VOUT")
]
Fields = Annotated[dict[str, Any], AfterValidator(lambda d: AnchorFields.from_json(d).to_json())]
Key = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^\x00-\x1f]+$")]
GroupName = Annotated[str, Field(pattern="^[A-Za-z0-9][A-Za-z0-9._:-]{0,99}$"), Unit("NAME")]
# Python callers may pass bytes where JSON has only text.
TextOrBytes = Annotated[str | bytes, GetPydanticSchema(lambda _, handler: handler(str))]
# A signed transaction in any form, which becomes hex. The command line reads it from a file.
FILE = Unit("FILE")
RawTx = Annotated[TextOrBytes, BeforeValidator(lambda raw: parse_transaction(raw).raw.hex()), FILE]


class Request(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def public(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Leave out the options that may hold a secret."""
        secret = {name for name, field in cls.model_fields.items() if not field.repr}
        return {name: value for name, value in given.items() if name not in secret}


class Amendment(Request):
    """The options of a transaction that `amend` can change."""

    anchor: Vout | None = None
    """The output that a speedup (a CPFP child) may spend, counted from 0."""
    deadline: Height | None = None
    """Confirm at or before this height."""
    budget: Amount | None = None
    """The most extra satoshis to spend on it. Without it, the default budget applies."""
    not_after: Height | None = None
    """Never send it for the first time after this height."""
    since: Height | None = None
    """It, or a conflict, may have been mined from this height on."""
    anchor_fields: Fields | None = Field(default=None, repr=False)
    """The PSBT input fields that say how to spend a script anchor."""
    give_up_anchor: bool = False
    """Allow an anchor above MAX_ANCHOR, whose value goes to the funding."""
    change: Vout | None = None
    """The output from which more fee may be taken, counted from 0. It needs a signer."""
    signer: Annotated[str, Field(min_length=1, max_length=100), Unit("NAME")] | None = None
    """The entry of SIGNERS that signs it again with less change (RBF)."""
    keep_txid: bool = False
    """Never sign it again: spend its change in a child (CPFP), back to the same script."""
    add_fee_input: bool = False
    """Add a funding coin to pay more. Every signature must have ANYONECANPAY."""
    outbid: bool = False
    """Outbid a rival in the mempool, within the budget."""


class Options(Amendment):
    """All the options of a transaction."""

    context: Context = None
    """Any JSON. It comes back in each notification."""
    group: GroupName | None = None
    """The instance of a protocol that it belongs to, which is costed and ended as one."""
    not_before: Height | None = None
    """Hold it until the tip has this height."""
    confirmations: Depth | None = None
    """Also notify at this depth."""
    after: Annotated[dict[Txid, Depth], Field(max_length=MAX_GATES)] | None = None
    """Hold it until each of these transactions has its depth."""
    after_spent: Annotated[list[OutpointText], Field(max_length=MAX_GATES)] | None = None
    """Hold it until each of these outputs is spent in a block."""
    unless_spent_by: Annotated[list[Txid], Field(max_length=MAX_GATES)] | None = None
    """A spend by one of these transactions does not count for after_spent."""
    deadline_after: Annotated[dict[Txid, Blocks], Field(max_length=MAX_GATES)] | None = None
    """Confirm within this many blocks of the block of each of these transactions."""
    replacements: Annotated[Sequence[RawTx], BeforeValidator(_ladder)] = Field(
        default=(), repr=False
    )
    """Dearer versions, signed in advance. One is sent only when its fee is needed."""
    replaces: Txid | None = None
    """It is your own replacement of this registered transaction, and joins that request."""

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any], context: Any) -> Self:
        """Return stored options, which were checked when they were given."""
        return cls._defaults().model_copy(
            update={**summary, "context": context, "replacements": ()}
        )

    @classmethod
    @cache
    def _defaults(cls) -> Self:
        """Copying these is several times faster than filling them in for each row."""
        return cls.model_construct()

    @cached_property
    def ladder(self) -> list[Tx]:
        return [decode(bytes.fromhex(str(raw))) for raw in self.replacements]

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.anchor is None and self.anchor_fields:
            raise ValueError("anchor_fields needs anchor, the index of the output")
        if (self.change is None) != (self.signer is None):
            raise ValueError("change and signer go together: name the output, and who signs for it")
        if self.keep_txid and self.change is None:
            raise ValueError("keep_txid needs change, the output that its child spends")
        if self.keep_txid and (self.replacements or self.add_fee_input):
            raise ValueError("keep_txid rules out replacements and add_fee_input, which change it")
        if self.change is not None and self.change == self.anchor:
            raise ValueError("anchor and change name the same output")
        if self.unless_spent_by and not self.after_spent:
            raise ValueError("unless_spent_by needs after_spent, the outputs that it is about")
        if self.not_before is not None:
            if self.not_after is not None and self.not_after < self.not_before:
                raise ValueError(
                    f"not_after {self.not_after} is before not_before {self.not_before}"
                )
            if self.deadline is not None and self.deadline <= self.not_before:
                raise ValueError(
                    f"deadline {self.deadline} cannot be met: with not_before {self.not_before}, "
                    f"the first block that can take it is {self.not_before + 1}"
                )
        return self

    def summary(self) -> dict[str, Any]:
        """Return what two requests must share to be the same one."""
        given = self.model_dump(
            exclude={"context", "replacements", "replaces"}, exclude_defaults=True
        )
        if self.replacements:
            txids = sorted({tx.txid for tx in self.ladder})
            given["replacements"] = sha256(" ".join(txids).encode()).hexdigest()
        if self.context is not None:
            given["context"] = sha256(json.dumps(self.context, sort_keys=True).encode()).hexdigest()
        return {name: value for name, value in given.items() if value not in ({}, [])}


def _json_as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, dict) else value


class Submission(Options):
    """A signed transaction with its options."""

    raw_tx: Annotated[TextOrBytes, BeforeValidator(_json_as_text)] = Field(
        kw_only=False, repr=False
    )
    """The transaction in hex, a PSBT in base64 that has every signature, or a wallet's JSON."""


class WatchSubject(Request):
    """What a watch follows. It takes exactly one of these."""

    txid: str | None = None
    """Follow this transaction."""
    outpoint: str | None = None
    """Follow the spend of this output, written as <txid>:<vout>."""
    address: str | None = None
    """Follow payments to this address, and their spends."""
    script: TextOrBytes | None = None
    """Follow payments to this output script in hex, and their spends."""
    descriptor: str | None = Field(default=None, repr=False)
    """Follow payments to the addresses of this public descriptor, and their spends."""


class WatchOptions(Request):
    since: Height | None = None
    """Look back to this height."""
    confirmations: Depth | None = None
    """Also notify at this depth."""
    context: Context = None
    """Any JSON. It comes back in each notification."""
    group: GroupName | None = None
    """The instance of a protocol that it belongs to."""
    key: Key | None = None
    """The watch's name. The default is <kind>:<target>, or descriptor:<checksum>."""
    gap_limit: Annotated[Whole, Field(ge=1, le=MAX_GAP_LIMIT), Unit("COUNT")] | None = None
    """How many addresses of a descriptor to watch past the last one paid. The default is 1,000."""


class NewWatch(WatchOptions, WatchSubject):
    """Exactly one thing to follow, with the watch's options."""


class GroupOptions(Request):
    group: GroupName


class WithdrawalOptions(Request):
    amount: Amount | None
    key: Key | None = None


R = TypeVar("R", bound=Request)


def checked(request: type[R], given: Mapping[str, Any]) -> R:
    try:
        return request.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
    name = str(problem["loc"][0]) if problem["loc"] else ""
    fields = request.model_fields
    if name and name not in fields:
        raise InvalidInput(f"There is no option {reprlib.repr(name)}: use {', '.join(fields)}.")
    raise InvalidInput(f"{describe(problem, name, quote=bool(name) and fields[name].repr)}.")
