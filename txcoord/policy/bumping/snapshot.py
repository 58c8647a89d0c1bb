"""All that `decide` is told. Amounts are in satoshis, and rates in sat/kvB."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from txcoord.policy.market import Market
from txcoord.policy.mempool import Entry
from txcoord.policy.relay import Relay
from txcoord.policy.states import Obstacle, Purpose, SpeedupState
from txcoord.policy.units import FeeRate, Sats, fee_for, rate_of
from txcoord.rawtx import txid_of
from txcoord.rawtx.sizes import TYPICAL_CHILD_VSIZE


@dataclass(frozen=True, slots=True)
class Coin:
    outpoint: str
    amount: int
    weight: int
    """The most that a signed input which spends it weighs."""

    @property
    def txid(self) -> str:
        return txid_of(self.outpoint)


@dataclass(slots=True)  # A frozen class takes three times as long to make, and there are many.
class Request:
    """A transaction of the application that is in the mempool, or needs a fee to get there."""

    id: str
    """Its first txid."""
    txid: str
    """The txid of its current version."""
    vsize: int
    fee: int
    """What its first version pays."""
    budget: int
    """What is left of its budget after the fees that are final."""
    ways: tuple[Purpose, ...] = ()
    """The ways to pay that its caller has allowed."""
    deadline: int | None = None
    has_own_budget: bool = False
    extra: int = 0
    """What its current version pays beyond the first."""
    own_rate: FeeRate | None = None
    """The rate at which it is mined if no child pays for it. None until the node has said."""
    broadcast_height: int | None = None
    bump_requested: bool = False
    truc: bool = False
    needs_package: bool = False
    """It is not in the mempool, and gets there only together with more fee."""
    obstacle: Obstacle | None = None
    """What the last decision said of it."""

    @property
    def rate(self) -> FeeRate:
        """Its own rate. After a reorg, only its fee is on record."""
        return (
            rate_of(Sats(self.fee + self.extra), self.vsize)
            if self.own_rate is None
            else self.own_rate
        )

    def one_parent_one_child(self, floor: FeeRate) -> bool:
        """Whether peers relay its child only if that has no other unconfirmed parent."""
        return self.truc or self.needs_package or self.fee + self.extra < fee_for(floor, self.vsize)

    def can_pay(self, rate: FeeRate) -> bool:
        """Whether its budget buys `rate` with a child of its own."""
        return self.fee + self.budget >= fee_for(rate, self.vsize + TYPICAL_CHILD_VSIZE)


@dataclass(frozen=True, slots=True)
class Anchor:
    coin: Coin
    slack: int = 0
    """How many virtual bytes lighter than stated its signed input may turn out."""


@dataclass(frozen=True, slots=True)
class Resigning:
    """The caller's latest version, from whose change a signer can take more fee."""

    fee: int
    vsize: int
    spare: int
    """What its change holds above dust."""


@dataclass(frozen=True, slots=True)
class ChangeOutput:
    """Where the change is now. The wallet's own later payments may have moved it on."""

    outpoint: str
    spare: int
    child_vsize: int


@dataclass(frozen=True, slots=True)
class Rung:
    """A replacement that the caller has signed in advance."""

    txid: str
    fee: int
    vsize: int


@dataclass(frozen=True, slots=True)
class OpenInputs:
    """The caller's latest version, whose signatures allow more inputs."""

    fee: int
    vsize: int
    merge_key: str | None = None
    """Transactions with the same key can be merged, and then share one fee input."""


@dataclass(frozen=True, slots=True)
class Details:
    """What is read only for the requests that may need a speedup."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """The options that its caller gave, by name."""
    spends: tuple[str, ...] = ()
    blocked: Mapping[Purpose, Obstacle] = field(default_factory=dict)
    """The ways to pay that cannot be used now, each with the reason."""
    was_refused: bool = False
    """The node has refused a speedup for it, so the next is its own and of the plainest shape."""
    has_descendant: bool = False
    """A managed transaction or the signer's wallet builds on it, in the mempool or not."""
    anchor: Anchor | None = None
    resigning: Resigning | None = None
    change: ChangeOutput | None = None
    rungs: tuple[Rung, ...] = ()
    open_inputs: OpenInputs | None = None


@dataclass(frozen=True, slots=True)
class Dependant:
    """An unconfirmed transaction of the application that cannot pay for its parents."""

    txid: str
    deadline: int | None
    locks: Mapping[str, int]
    """For each parent or gate, the blocks for which it is held behind that."""
    waits_for_a_block: bool = False
    """It gets no speedup, or no place in the mempool, until its parents are mined."""


@dataclass(frozen=True, slots=True)
class Speedup:
    """A transaction that we have priced, and that can still be mined or is not final yet."""

    txid: str
    purpose: Purpose
    root: str
    """Speedups with the same root spend a common input, so at most one of them is mined."""
    fee: int
    rate: FeeRate
    state: SpeedupState = SpeedupState.IN_MEMPOOL
    built_height: int = 0
    funding: tuple[Coin, ...] = ()
    parents: tuple[str, ...] = ()
    """The txids whose anchors or change it spends."""
    change: tuple[Coin, ...] = ()
    shares: Mapping[str, int] = field(default_factory=dict)
    """The part of its fee that each request bears."""
    one_parent_one_child: bool = False
    withdrawal: str | None = None


@dataclass(frozen=True, slots=True)
class Withdrawal:
    key: str
    amount: int | None
    """None asks for all that the coins hold, less the fee."""
    weight: int
    dust: int
    may_have_been_paid: bool = False
    """A transaction that this database does not know, as after a restore, may have paid it."""


@dataclass(frozen=True, slots=True)
class Commitment:
    """An unconfirmed transaction with a deadline, sent or not, that counts on the funding."""

    vsize: int
    budget: int
    has_own_budget: bool
    offered: int = 0


@dataclass(frozen=True, slots=True)
class Allowance:
    """An account's own daily limit."""

    left: int
    """The limit, less the account's fees that became final in the last 24 hours."""
    requests: frozenset[str]
    """The account's requests that are unconfirmed, or pay for open speedups."""

    def part_of(self, shares: Mapping[str, int]) -> int:
        return sum(amount for request, amount in shares.items() if request in self.requests)


@dataclass(frozen=True, slots=True)
class Funding:
    coins: tuple[Coin, ...] = ()
    """The confirmed coins, in the order of the queue."""
    not_final: frozenset[str] = frozenset()
    at_old_keys: frozenset[str] = frozenset()
    final_fees_today: int = 0
    """All fees that became final in the last 24 hours, from whoever's coins."""
    funding_fees_today: int = 0
    """The fees that the funding paid in blocks of the last 24 hours."""
    allowances: tuple[Allowance, ...] = ()
    commitments: tuple[Commitment, ...] = ()
    held: tuple[Request, ...] = ()
    """The transactions that are due within a day, and wait for a lock, a gate or a parent."""
    promised: int = 0
    """What other apps, such as swaps, count on."""
    may_be_needed: bool = False
    """An unconfirmed transaction may ask for a confirmed coin at any moment."""


@dataclass(frozen=True, slots=True)
class Rules:
    """The node's rules and the operator's settings."""

    tip: int
    relay: Relay
    block_vsize: int
    change_weight: int
    dust: int
    has_key: bool
    may_spend: bool
    ceiling: FeeRate
    upkeep_ceiling: FeeRate
    market_multiple: int
    default_budget: int
    daily_limit: int
    reserve_percent: int
    default_target: int
    grace_blocks: int
    bump_after_blocks: int
    max_speedup_weight: int
    lanes: int
    min_lane: int
    max_coins: int


@dataclass(frozen=True, slots=True)
class Snapshot:
    rules: Rules
    market: Market
    requests: tuple[Request, ...] = ()
    dependants: tuple[Dependant, ...] = ()
    speedups: tuple[Speedup, ...] = ()
    """Oldest first, so that each comes after those whose change it spends."""
    funding: Funding = Funding()
    withdrawals: tuple[Withdrawal, ...] = ()
    spenders: Mapping[str, str] = field(default_factory=dict)
    """For our coins and change, and for anchors and contested inputs: the mempool's spender."""
    claimed: frozenset[str] = frozenset()
    """Outputs that a managed transaction spends, and that are therefore never ours to take."""

    # These are read only for a portion of the requests that `select_bump_candidates` names.
    details: Mapping[str, Details] = field(default_factory=dict)
    mempool: Mapping[str, Entry] = field(default_factory=dict)
    """The candidates and our speedups, with their relatives. Those that need a package too."""
    managed: Mapping[str, int | None] = field(default_factory=dict)
    """The deadline of each entry in `mempool` that is a transaction of the application."""
    unread: frozenset[str] = frozenset()
    """Our children whose parents are outside the portion. No plan may touch their lanes."""
    is_partial: bool = False
    """Whether requests outside the portion may need a speedup too."""

    def to_json(self) -> bytes:
        return TypeAdapter(Snapshot).dump_json(self, exclude_defaults=True)

    @staticmethod
    def from_json(text: str | bytes) -> "Snapshot":
        return TypeAdapter(Snapshot).validate_json(text)
