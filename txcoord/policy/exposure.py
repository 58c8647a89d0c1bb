"""The most that speedups can still cost, whichever of their versions are mined."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Version:
    coin: str
    """Its first funding input. Versions that share one exclude each other."""
    fee: int
    change: tuple[str, ...]


class Exposure:
    """An upper bound: a chain costs its sum, and rivals for one coin cost the dearest of them."""

    def __init__(self, versions: Iterable[Version]) -> None:
        self._spenders: dict[str, list[Version]] = defaultdict(list)
        made: set[str] = set()
        for version in versions:
            self._spenders[version.coin].append(version)
            made.update(version.change)
        roots = [coin for coin in self._spenders if coin not in made]

        # Children before parents, without recursion: a chain of change can be long.
        order = roots.copy()
        for coin in order:
            order.extend(c for version in self._spenders.get(coin, ()) for c in version.change)
        self._worst: dict[str, int] = {}
        for coin in reversed(order):
            self._worst[coin] = max(
                (v.fee + sum(map(self.on, v.change)) for v in self._spenders.get(coin, ())),
                default=0,
            )
        self.total = sum(map(self.on, roots))

    def on(self, coin: str) -> int:
        return self._worst.get(coin, 0)

    def added_by(self, coin: str, fee: int) -> int:
        """The most by which a new version that spends `coin` first raises the total."""
        return max(0, fee - self.on(coin))
