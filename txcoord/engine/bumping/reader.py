"""Read the snapshot that `decide` needs, from the database and the node."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any

from django.db.models import F, Q, QuerySet

from txcoord.engine.bumping.dependants import dependants
from txcoord.engine.bumping.signers import FUNDING, Signers
from txcoord.engine.bumping.ways import WAYS
from txcoord.engine.bumping.ways.base import Subject
from txcoord.engine.chain.market import observe_market
from txcoord.engine.context import ChainView
from txcoord.engine.funding import balances, withdrawals
from txcoord.engine.transactions import versions
from txcoord.models import DUE_HEIGHT, ChainState, Input, Transaction, Version
from txcoord.policy.bumping import snapshot as values
from txcoord.policy.bumping.snapshot import Details, Request, Rules, Snapshot
from txcoord.policy.mempool import Entry
from txcoord.policy.relay import TRUC
from txcoord.policy.states import (
    UNCONFIRMED,
    Obstacle,
    Purpose,
    SpeedupState,
    State,
    Wait,
)
from txcoord.policy.units import FeeRate
from txcoord.rawtx import dust_limit, txid_of
from txcoord.rawtx.sizes import output_weight
from txcoord.signing import input_weight

ANY_SCRIPT = bytes([0, 20]) + bytes(20)
"""With no key there are no coins, and any script serves to price what is missing."""
BLOCKS_A_DAY = 144
_ENDS_BY_ITSELF = (Wait.NOT_BEFORE, Wait.TIME_LOCK, Wait.GATE, Wait.PARENT)
_COLUMNS = (
    "txid",
    "base_txid",
    "current_txid",
    "state",
    "superseded",
    "vsize",
    "fee",
    "extra",
    "budget",
    "ways",
    "due_height",
    "deadline_blocks",
    "own_rate",
    "broadcast_height",
    "bumps",
    "bumps_served",
    "version",
    "obstacle",
)


class Reader:
    def __init__(self, view: ChainView, state: ChainState) -> None:
        self.view, self._state, scripts = view, state, view.services.optional_scripts
        self.change_script = scripts.funding if scripts else ANY_SCRIPT
        self._speedups = balances.open_speedups()
        self._coins = balances.spendable_coins(scripts, view.height)
        self.scripts = {coin.outpoint: bytes.fromhex(coin.script) for coin in self._coins}
        self._old_scripts = scripts.old if scripts else frozenset()
        if self._old_scripts:  # A speedup from before the change of key has paid the old one.
            self.scripts |= balances.change_scripts(self._speedups)

    def overview(self, requests: Sequence[Request] | None = None) -> Snapshot:
        """Read a few columns of all that is waiting. This asks the node nothing about any."""
        view = self.view
        requests = tuple(map(self.request, _waiting()) if requests is None else requests)
        waiting_on_others = dependants() if any(each.ways for each in requests) else ()
        speedups = tuple(balances.speedup_value(row, self._coin) for row in self._speedups)
        live = [each for each in speedups if each.state == SpeedupState.IN_MEMPOOL]
        ours = [
            *(coin.outpoint for coin in self._coins),
            *(c.outpoint for each in live for c in (*each.funding, *each.change)),
        ]
        spenders = view.spenders(ours)
        anchored = Transaction.objects.filter(state__in=UNCONFIRMED, abandoned=False)
        funding = values.Funding(
            coins=tuple(self._coin(coin.outpoint, coin.amount) for coin in self._coins),
            not_final=frozenset(
                c.outpoint for c in self._coins if (c.height or 0) > view.final_height
            ),
            at_old_keys=frozenset(
                outpoint for outpoint, script in self.scripts.items() if script in self._old_scripts
            ),
            may_be_needed=bool(self._coins) and anchored.filter(balances.USES_FUNDING).exists(),
        )
        # This comes last, since the node may still be building its template.
        market, block_vsize = observe_market(view, self._state, {each.txid for each in live})
        return Snapshot(
            rules=self._rules(block_vsize),
            market=market,
            requests=requests,
            dependants=waiting_on_others,
            speedups=speedups,
            funding=funding,
            withdrawals=withdrawals.describe(view, spenders, {each.txid for each in speedups}),
            spenders=spenders,
            claimed=frozenset(balances.claimed(ours)),
        )

    def request(self, row: Any) -> Request:
        """Describe a transaction, or a named tuple of its columns, to `decide`."""
        is_unsent = row.state == State.TO_DISPATCH or row.superseded
        deadline = row.due_height
        if row.deadline_blocks is not None:  # Its parent may be in the next block.
            after_parent = self.view.height + 1 + row.deadline_blocks
            deadline = after_parent if deadline is None else min(deadline, after_parent)
        return Request(
            row.txid,
            row.base_txid if is_unsent else row.current_txid,
            row.vsize,
            row.fee or 0,
            self.view.settings.default_budget if row.budget is None else row.budget,
            _ways(row.ways),
            deadline,
            has_own_budget=row.budget is not None,
            extra=row.extra or 0,
            own_rate=row.own_rate,
            broadcast_height=row.broadcast_height,
            bump_requested=row.bumps > row.bumps_served,
            truc=row.version == TRUC,
            needs_package=is_unsent,
            obstacle=Obstacle(row.obstacle) if row.obstacle else None,
        )

    def with_details(
        self, snapshot: Snapshot, subjects: Sequence[Subject], signers: Signers | None
    ) -> Snapshot | None:
        """Return None if the mempool has changed since this pass has read it."""
        snapshot = replace(snapshot, funding=self._spending(snapshot, subjects))
        if not subjects:
            return snapshot
        view, rows = self.view, [each.row for each in subjects]
        sent = view.mempool.among(row.working_txid for row in rows)
        unsent = [row for row in rows if row.working_txid not in sent]
        if any(not row.is_unsent for row in unsent):
            return None
        outputs = [f"{row.working_txid}:{n}" for row in rows for n in _named_outputs(row)]
        contested = [
            o for row in unsent if row.waiting == Wait.MEMPOOL_CONFLICT for o in row.spends
        ]
        spenders = view.spenders([*outputs, *contested])
        sources = view.mempool.among(txid_of(each) for row in unsent for each in row.spends)
        parents = {row.txid: frozenset(map(txid_of, row.spends)) & sources for row in unsent}
        live = {each.txid for each in snapshot.speedups if each.state == SpeedupState.IN_MEMPOOL}
        present = (live - snapshot.unread).union(
            r.working_txid for r in rows if r.txid not in parents
        )
        mempool = view.node.mempool_relatives(
            present.union(spenders.values(), *parents.values()), view.tip
        )
        if not present <= mempool.keys():
            return None

        for row in rows:
            if row.txid in parents:
                fee = (row.fee or 0) + (row.extra or 0)
                mempool[row.working_txid] = Entry(fee, row.vsize, parents[row.txid])
            else:
                entry = mempool[row.working_txid]
                versions.note_price(row, entry.fee, entry.vsize)
        fresh = {row.txid: row for row in rows}
        paid = balances.final_fees([row.txid for row in rows if row.ways])
        requests = [_repriced(r, fresh.get(r.id), paid.get(r.id, 0)) for r in snapshot.requests]
        details = self._details(subjects, signers)
        managed = {row.current_txid: row for row in rows if not row.is_unsent}
        managed |= versions.owners(mempool.keys() - {row.working_txid for row in rows})
        return replace(
            snapshot,
            requests=tuple(requests),
            spenders={**snapshot.spenders, **view.known_spenders},
            claimed=snapshot.claimed | balances.claimed(outputs),
            details=details,
            mempool=mempool,
            managed={txid: row.due_height for txid, row in managed.items() if not row.superseded},
        )

    def subjects(self, txids: Sequence[str]) -> list[Subject]:
        rows = list(Transaction.objects.filter(txid__in=txids).order_by("id")) if txids else []
        bases = versions.bases(row for row in rows if row.ways not in ("", Purpose.CPFP))
        return [Subject(self.view, row, bases.get(row.id) or Version()) for row in rows]

    def _rules(self, block_vsize: int) -> Rules:
        view, settings = self.view, self.view.settings
        named = {
            f.name: getattr(settings, f.name) for f in fields(Rules) if hasattr(settings, f.name)
        }
        return Rules(
            tip=view.height,
            relay=view.status.relay,
            block_vsize=block_vsize,
            change_weight=output_weight(self.change_script),
            dust=dust_limit(self.change_script),
            has_key=view.services.optional_scripts is not None,
            may_spend=view.may_spend,
            ceiling=FeeRate(settings.max_rate * 1000),
            upkeep_ceiling=FeeRate(settings.upkeep_max_rate * 1000),
            **named,
        )

    def _details(self, subjects: Sequence[Subject], signers: Signers | None) -> dict[str, Details]:
        replaceable = [each for each in subjects if each.base.txid]
        self.view.utxos(outpoint for each in replaceable for outpoint in each.row.spends)
        for way in WAYS:
            if users := [
                each for each in subjects if set(way.purposes) & set(_ways(each.row.ways))
            ]:
                way.describe(users, signers)
        if signers and signers.is_resting(FUNDING):
            for subject in subjects:
                subject.blocked |= dict.fromkeys(balances.FUNDED_WAYS, Obstacle.SIGNER)
        txids = [each.row.working_txid for each in replaceable]
        children = Input.objects.filter(parent_txid__in=txids, managed=True)
        built_on = set(
            map(
                txid_of,
                balances.claimed(children.values_list("outpoint", flat=True) if txids else ()),
            )
        )

        details = {}
        for subject in subjects:
            row, facts = subject.row, subject.facts
            refusals = row.refusals if row.refused_height == self.view.height else {}
            facts["has_descendant"] = facts.get("has_descendant") or row.working_txid in built_on
            details[row.txid] = Details(
                options=row.registered[-1],
                spends=tuple(row.spends),
                blocked=subject.blocked | {Purpose(w): Obstacle(o) for w, o in refusals.items()},
                was_refused=row.was_refused,
                **facts,
            )
        return details

    def _spending(self, snapshot: Snapshot, subjects: Sequence[Subject]) -> values.Funding:
        """Add what has been spent, and what is spoken for, where anything may be built."""
        if not (subjects or snapshot.funding.coins):
            return snapshot.funding
        final_fees, funding_fees = balances.fees_today(self.view.final_height)
        funding = replace(
            snapshot.funding,
            final_fees_today=final_fees,
            funding_fees_today=funding_fees,
            held=tuple(map(self.request, _held(self.view.height))) if subjects else (),
            allowances=balances.allowances(
                self.view.settings.account_daily_limits,
                self.view.final_height,
                (each.row for each in subjects),
                self._speedups,
            ),
        )
        is_patient = any(each.row.due_height is None and each.row.ways for each in subjects)
        if is_patient or snapshot.withdrawals or len(funding.coins) > snapshot.rules.max_coins:
            commitments = balances.commitments(self.view.settings, self.view.height, self._speedups)
            return replace(funding, commitments=commitments, promised=balances.promised())
        return funding

    def _coin(self, outpoint: str, amount: int) -> values.Coin:
        script = self.scripts.get(outpoint, self.change_script)
        return values.Coin(outpoint, amount, input_weight(script) or 0)


@cache
def _ways(text: str) -> tuple[Purpose, ...]:
    return tuple(map(Purpose, text.split()))


def _repriced(request: Request, row: Transaction | None, paid: int) -> Request:
    if row is None:
        return request
    budget = max(0, request.budget - paid)
    return replace(request, fee=row.fee or 0, extra=row.extra or 0, vsize=row.vsize, budget=budget)


def _named_outputs(row: Transaction) -> list[int]:
    return [index for index in (row.anchor, row.options.change) if index is not None]


def _waiting() -> list[Any]:
    alive = Transaction.objects.filter(state__in=UNCONFIRMED, abandoned=False)
    is_sent = Q(state=State.IN_MEMPOOL, superseded=False)
    # Outbidding a rival spends money on a contest, so only the caller's word starts that.
    has_no_rival = Q(superseded=True, conflict_txid="")  # Only its own older version is in its way.
    may_contest = Q(bumps__gt=F("bumps_served")) | Q(outbid=True) | has_no_rival
    contested = Q(waiting=Wait.MEMPOOL_CONFLICT) & may_contest
    waiting = alive.filter(is_sent | Q(waiting=Wait.UNDER_FLOOR) | contested)
    return _columns_of(waiting)


def _held(tip: int) -> list[Any]:
    held = Transaction.objects.alias(due=DUE_HEIGHT).filter(
        state=State.TO_DISPATCH,
        waiting__in=_ENDS_BY_ITSELF,
        abandoned=False,
        due__range=(tip + 1, tip + BLOCKS_A_DAY),
    )
    return _columns_of(held.exclude(ways=""))


def _columns_of(rows: QuerySet[Transaction]) -> list[Any]:
    dated = rows.annotate(due_height=DUE_HEIGHT)  # type: ignore[no-redef]
    return list(dated.values_list(*_COLUMNS, named=True))
