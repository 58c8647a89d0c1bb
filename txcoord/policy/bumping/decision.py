"""What `decide` answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from txcoord.policy.bumping.snapshot import Coin
from txcoord.policy.states import Obstacle, Purpose
from txcoord.policy.units import FeeRate


@dataclass(frozen=True, slots=True)
class Plan:
    """One transaction to build."""

    purpose: Purpose
    root: str
    """Plans and speedups with the same root spend a common input."""
    fee: int
    """What it pays beyond the first versions of the requests that it serves."""
    rate: FeeRate
    """Its rate together with all that it lifts."""
    cost: int
    """What it takes from the funding, beyond the fees that are already offered."""
    payers: tuple[str, ...] = ()
    """The requests for whose sake it is built."""
    incidental: tuple[str, ...] = ()
    """The requests that bear a share although it does not give them their rate."""
    shares: Mapping[str, int] = field(default_factory=dict)
    coins: tuple[Coin, ...] = ()
    anchors: tuple[str, ...] = ()
    """The requests whose anchors it spends."""
    change: tuple[int, ...] = ()
    evicts: frozenset[str] = frozenset()
    one_parent_one_child: bool = False
    rebate: int = 0
    """What a version pays less than the first, after a cheaper replacement by the caller."""
    rung: str | None = None
    withdrawal: str | None = None
    payout: int = 0

    @property
    def served(self) -> tuple[str, ...]:
        return (*self.payers, *self.incidental)


@dataclass(frozen=True, slots=True)
class Quote:
    """A strategy's answer. With neither a plan nor an obstacle, a later pass decides."""

    plan: Plan | None = None
    obstacle: Obstacle | None = None
    """What keeps the plan under the rate that was asked for, or keeps it from being built."""


@dataclass(slots=True)
class Decision:
    plans: list[Plan] = field(default_factory=list)
    offers: dict[str, FeeRate] = field(default_factory=dict)
    """The rate that the fee policy wants for each request that was looked at closely."""
    obstacles: dict[str, Obstacle | None] = field(default_factory=dict)
    """For each request that was decided: what keeps it under its offer, if anything."""
    withdrawal_obstacles: dict[str, Obstacle | None] = field(default_factory=dict)
    is_cut_short: bool = False
    """It has made all the plans that one pass may, and requests are left for the next."""
