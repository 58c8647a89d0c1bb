"""What the steps of one pass share: one view of the chain, and the right to write."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property

from txcoord.engine.agenda import Agenda
from txcoord.engine.alarms import clear_alarms, raise_alarm
from txcoord.engine.lease import Lease
from txcoord.engine.mempool import Mempool
from txcoord.engine.notifications import Notes
from txcoord.engine.services import Services
from txcoord.models import DUE_HEIGHT, Alarm, ChainState, Transaction
from txcoord.node import ChainMoved, NodeStatus, Utxo
from txcoord.policy.depth import Bid
from txcoord.policy.fees import DeadlinePolicy, FeePolicy, Market, Need
from txcoord.policy.states import STOPS_SPENDING, UNCONFIRMED, AlarmCode
from txcoord.policy.units import FeeRate

log = logging.getLogger(__name__)


class GuardedPolicy:
    """A fault in a user's policy must not cost a deadline."""

    def __init__(self, policy: FeePolicy) -> None:
        self._policy = policy

    def offer(self, market: Market, need: Need) -> FeeRate:
        try:
            return FeeRate(int(self._policy.offer(market, need)))
        except Exception:
            log.exception("FEE_POLICY failed, so the default serves the rest of this pass")
            self._policy = DeadlinePolicy()
            return self._policy.offer(market, need)


class ChainView:
    """The node as of one tip. Each answer is fetched once, and none comes from another tip."""

    def __init__(self, services: Services, status: NodeStatus) -> None:
        self.services, self.settings, self.node = services, services.settings, services.node
        self.status = status
        self.height, self.tip = status.height, status.tip
        self.final_height = self.height - self.settings.finality_depth + 1
        self.policy = GuardedPolicy(services.policy)
        self.mempool = Mempool(self.node, status)
        self.next_block: Future[list[Bid] | None] | None = None
        """The node's block template, if it has been asked for ahead of its use."""
        self._utxos: dict[str, Utxo | None] = {}
        self._spenders: dict[str, str | None] = {}

    def utxos(self, outpoints: Iterable[str]) -> dict[str, Utxo]:
        """Return those that are confirmed, and not spent in a block."""
        wanted = set(outpoints)
        unknown = wanted - self._utxos.keys()
        self._utxos |= dict.fromkeys(unknown) | self.node.utxos(unknown, self.tip)
        return {outpoint: utxo for outpoint in wanted if (utxo := self._utxos[outpoint])}

    def spenders(self, outpoints: Iterable[str]) -> dict[str, str]:
        """Return what spends each in the mempool."""
        wanted = set(outpoints)
        unknown = wanted - self._spenders.keys()
        self._spenders |= dict.fromkeys(unknown) | self.node.spenders(unknown, self.tip)
        return {outpoint: txid for outpoint in wanted if (txid := self._spenders[outpoint])}

    @property
    def known_spenders(self) -> dict[str, str]:
        return self.spenders(self._spenders)

    @cached_property
    def alarms(self) -> set[str]:
        return set(Alarm.objects.values_list("code", flat=True))

    @property
    def may_spend(self) -> bool:
        return self.alarms.isdisjoint(STOPS_SPENDING)

    def height_of(self, utxo: Utxo) -> int:
        return self.height - utxo.confirmations + 1


class Pass(ChainView):
    def __init__(
        self, services: Services, status: NodeStatus, lease: Lease, state: ChainState
    ) -> None:
        super().__init__(services, status)
        self.lease, self.state = lease, state
        self.more = False
        """Whether it leaves work that the next pass can do at once."""
        self.retry_soon = False
        """Whether it leaves work that the next poll should try again."""
        self.has_sent = False
        """Whether it has added to the mempool."""
        self.newcomers: dict[str, int] = {}
        """By txid, the deadlines of the transactions that it has taken in and not served ahead."""
        self.unseen_due: int | None = None
        """If it leaves new transactions for the next pass, the earliest deadline among them."""
        self.agenda = Agenda.read()
        """As of the view's tip. What a caller adds later starts the next pass."""
        self._broadcasters = list(services.broadcasters)

    def refresh_agenda(self) -> None:
        self.agenda = Agenda.read()

    def count_unconfirmed(self) -> int:
        return Transaction.objects.filter(state__in=UNCONFIRMED).count()

    def urgent_arrivals(self) -> int:
        """Return how many that are not taken in yet have the next block as their last."""
        new = Transaction.objects.alias(due=DUE_HEIGHT).filter(probed=False)
        return new.filter(due__lte=self.height + 1).count()

    @contextmanager
    def write(self) -> Iterator[Notes]:
        notes = Notes(self.height, self.tip)
        with self.lease.write():
            yield notes
            notes.store()

    def check_before_sending(self, rows: Iterable[Transaction]) -> None:
        """Stop if the lease is lost, or if `not_after` may have passed while the worker slept."""
        self.lease.keep()
        is_secret = any(row.not_after is not None and not row.seen for row in rows)
        if is_secret and self.node.best_hash() != self.tip:
            raise ChainMoved("A block arrived just before the send.")

    def note_entered(self, txids: Collection[str], evicted: Iterable[str] = ()) -> None:
        self.mempool.note(entered=txids, left=evicted)
        self._spenders.clear()
        self.has_sent |= bool(txids)

    def set_alarm(self, code: AlarmCode, message: str | None) -> None:
        """Raise it or, with no message, clear it."""
        if message:
            with self.write() as notes:
                raise_alarm(notes, code, message)
            self.alarms.add(code)
        elif code in self.alarms:
            with self.write():
                clear_alarms(code)
            self.alarms.remove(code)

    def broadcast_further(self, txid: str, raws: Sequence[bytes], *, relayable: bool) -> None:
        for broadcaster in self._broadcasters.copy():
            self.lease.keep()
            try:
                broadcaster.send(raws, relayable=relayable)
            except Exception as error:
                # Its text may hold a token. One that is down is asked only once in a pass.
                name, failure = type(broadcaster).__name__, type(error).__name__
                log.warning("%s raised %s", name, failure, extra={"txid": txid})
                self._broadcasters.remove(broadcaster)
