"""The invariants, and what else must hold once the passes have come to rest.

The truth is what the node has, and what the application has asked for. The coordinator's tables
and notifications are only claims to hold against that.
"""

from django.db import connection

from tests.faults.books import check_books
from tests.faults.dashboard import check_dashboard
from tests.faults.deadlines import Deadlines
from tests.faults.market import Market
from tests.faults.requests import admit_version
from tests.faults.waste import Waste
from txcoord.models import Share, Speedup, Transaction, Version

# The states that a consumer may hear each kind of notification in, and where it leads.
NEWS = {
    "in_mempool": ({"to_dispatch"}, "in_mempool"),
    "dropped": ({"in_mempool"}, "to_dispatch"),
    "confirmed": ({"to_dispatch", "in_mempool", "failed"}, "confirmed"),
    "reorged": ({"confirmed", "finalized", "failed"}, None),
    "finalized": ({"confirmed"}, "finalized"),
    "failed": ({"to_dispatch", "in_mempool"}, "failed"),
}


class Oracle:
    def __init__(self, network, coordinator):
        self.network, self.coordinator = network, coordinator
        self.funding_script = self.script_of(coordinator.funding_address())
        self.anchor_script = self.script_of(coordinator.anchor_address())
        self.requests = {}
        self.withdrawals = {}
        """By the script that each pays: (key, amount)."""
        self.sent = set()
        self.own = {}
        """The coordinator's transactions that the node was handed, with who bears each fee."""
        self.payees = set()
        """The scripts that are each to be paid once."""
        self.paused = False
        self.deadlines, self.waste = Deadlines(self), Waste(self)
        self.unacknowledged, self._last_id = [], 0

    @property
    def settings(self):
        return self.coordinator.settings

    def script_of(self, address):
        return self.network.chain.rpc("validateaddress", address)["scriptPubKey"]

    def name(self, txid):
        if txid in self.requests:
            return self.requests[txid].name
        return "".join(f"{each.name}/" for each in self.owners(txid)) + txid[:8]

    def owners(self, txid):
        return [request for request in self.requests.values() if txid in request.versions]

    def depth(self, request):
        return self.network.depth(request.version_in(self.network.mined))

    def market(self):
        versions = {txid for request in self.requests.values() for txid in request.versions}
        return Market(self.network, versions | self.own.keys())

    def wanted(self):
        """Return the outputs that the application's own transactions spend."""
        return {
            coin.outpoint
            for request in self.requests.values()
            if request.state != "failed"
            for tx in request.signed.values()
            for coin in tx.inputs
        }

    def coins(self):
        """Return the confirmed funding that any request may draw on."""
        network, taken = self.network, self.wanted() | self.network.spent.keys()
        cut = {f"{t}:1" for t in network.mined.keys() & self.own.keys() if self._cuts_a_coin(t)}
        return {
            outpoint: amount
            for txid in network.mined
            for vout, (amount, script) in enumerate(network.txs[txid].outputs)
            if script == self.funding_script and (outpoint := f"{txid}:{vout}") not in taken | cut
        }

    # As bytes leave

    def check_send(self, raws, *, stale):
        """`stale`: the world has changed under this pass, so it cannot know what is of use."""
        assert not connection.in_atomic_block, "invariant 1: sent inside a database transaction"
        for raw in raws:
            tx = self.network.decode(raw)
            signers = [r for r in self.owners(tx.txid) if tx.txid in r.signed.keys() - r.rungs]
            # Signing a cheaper replacement again can lead back to the bytes of an older version.
            is_older = signers and tx.txid != signers[0].base.txid
            if signers and not (is_older and Speedup.objects.filter(txid=tx.txid).exists()):
                self._check_request_sent(signers[0], tx, stale)
            else:
                self._check_own_sent(tx, stale)
            self.sent.add(tx.txid)

    def _check_request_sent(self, request, tx, stale):
        name, txid, options = request.name, tx.txid, request.options
        assert tx.hex == request.signed[txid].hex, f"invariant 2: {name} was altered"
        recorded = Transaction.objects.filter(txid=request.tx.txid, attempted=True).exists()
        assert recorded, f"invariant 1: {name} was sent before the attempt was committed"
        assert not request.cancelled, f"{name} was sent, though cancelled"
        if stale:
            return
        assert not request.abandoned, f"{name} was sent, though abandoned"
        is_wanted = request.is_latest(txid) or txid in self.network.chain.mempool()
        assert is_wanted, f"{name} was sent, though its caller has replaced it"
        if txid not in self.sent and options.keys() & {"not_before", "not_after", "after"}:
            self.network.refresh()
            is_public = "in_mempool" in request.heard or "confirmed" in request.heard
            assert is_public or not self.is_held(request), f"{name} was sent, though held"

    def _check_own_sent(self, tx, stale):
        record = Speedup.objects.filter(txid=tx.txid, attempted=True).first()
        assert record, f"invariant 1: {tx.txid} was sent before the attempt was committed"
        network, is_new = self.network, tx.txid not in self.own
        network.refresh()
        shares = dict(Share.objects.filter(speedup=record).values_list("txid", "amount"))
        self.own[tx.txid] = shares
        payers = [self.requests[txid] for txid in shares]
        members = [each for each in payers if each.tx.inputs[0].outpoint in tx.spends]
        if members:
            marked = Version.objects.filter(txid=tx.txid, attempted=True).count()
            assert marked == len(members), "invariant 1: a version was sent with no record"
            admit_version(network, tx, members, self.funding_script, self.anchor_script)
        else:
            assert bytes(record.raw).hex() == tx.hex, "invariant 1: other bytes were recorded"
        self._check_spends(tx, payers, members, stale)

        if shares:
            assert sum(shares.values()) == self.cost(tx.txid), "the shares are not the fee"
            lineage = network.lineage(tx.txid)
            is_served = all(each.version_in(lineage) for each in payers)
            provides = self._frees_a_coin(tx) or self._cuts_a_coin(tx.txid)
            assert is_served or provides, "one pays that is not served"
        if not stale:
            self._check_use(tx, payers, members)
        self.check_limits()
        if is_new and not stale:
            self.waste.check(tx, payers)

    def _check_spends(self, tx, payers, members, stale):
        network = self.network
        # A pass may have failed one since the notifications were last read.
        failed = Transaction.objects.filter(state="failed").in_bulk(field_name="txid")
        if any(self.requests[txid].state != "failed" for txid in failed):
            self._listen()
        for txid, claim in failed.items():
            self._check_ending(self.requests[txid], claim)
        inherited = {c.outpoint for r in members for t in r.signed.values() for c in t.inputs}
        anchors = {each for request in self.requests.values() for each in request.anchors}
        on_change = self.spends_change(tx.txid)
        for outpoint in set(tx.spends) - inherited:
            is_ours = outpoint in anchors or network.output(outpoint)[1] == self.funding_script
            assert is_ours or on_change, f"invariant 6: took {outpoint}, which nobody named"
            is_free = stale or tx.txid in network.mempool or outpoint not in self.wanted()
            assert is_free, f"invariant 6: took {outpoint} from another"
        for amount, script in () if members or on_change else tx.outputs:
            if script != self.funding_script:
                assert script in self.withdrawals, "invariant 6: value left for a stranger"
                assert self.withdrawals[script][1] in (amount, None), "a wrong amount was withdrawn"

    def spends_change(self, txid):
        """It returns a payer's change, or that of a later payment, to the same script."""
        tx, payers = self.network.txs[txid], [self.requests.get(t) for t in self.own[txid]]
        if len(tx.spends) > 1 or not any(each and "change" in each.options for each in payers):
            return False
        if self.owners(txid) or not tx.spends[0].endswith(":0"):
            return False
        scripts = [script for _, script in tx.outputs]
        return scripts == [self.network.output(tx.spends[0])[1]] != [self.funding_script]

    def _moves_only_funding(self, tx):
        def is_collected(outpoint):
            is_mined = outpoint[:64] in self.network.mined
            return is_mined and self.network.output(outpoint)[1] == self.anchor_script

        return all(self._is_our_coin(each) or is_collected(each) for each in tx.spends)

    def _frees_a_coin(self, tx):
        """It pays only to the funding, and takes a coin back from an earlier speedup."""
        earlier = (self.network.txs[each] for each in self.own if each != tx.txid)
        return any(tx.spends[0] in each.spends for each in earlier) and self._moves_only_funding(tx)

    def _cuts_a_coin(self, txid):
        payers = (self.requests.get(each) for each in self.own[txid])
        is_asked = any(each and each.options.get("add_fee_input") for each in payers)
        return is_asked and self._moves_only_funding(self.network.txs[txid])

    def _check_use(self, tx, payers, members):
        network = self.network
        idle = [each.name for each in payers if self.depth(each) or each.abandoned]
        # One that the node has already is a reminder to its peers, and any payer justifies that.
        if tx.txid not in network.mempool or len(idle) == len(payers):
            assert not idle, f"wasted a fee on {idle}, once mined or abandoned"
        if tx.txid in network.mempool:
            assert members or not self.paused, "spent while paused"
            return
        assert not self.paused, "spent while paused"
        rate = network.rate_paid(tx.txid)
        assert rate <= self.settings.max_rate, f"invariant 4: paid {float(rate)} sat/vB"
        for request in members:
            assert request.is_latest(tx.txid), f"{request.name} was sent, though replaced"
            current = request.version_in(network.mempool)
            if current and request.is_latest(current):
                spent = {o for txid in network.mempool for o in network.txs[txid].spends}
                is_needed = any(each[:64] == current for each in self.wanted())
                is_needed |= "change" in request.options and f"{current}:0" in spent
                assert not is_needed, f"a descendant of {request.name} was lost"

    # What it all can cost

    def cost(self, txid):
        """Return what one of ours pays beyond the versions that it stands for."""
        fee, members = self.network.fee(txid), self.owners(txid)
        if not members:
            return fee
        if self.has_fee_input(txid):
            return fee - sum(each.bases[each.versions[txid]].fee for each in members)
        return max(0, fee - members[0].tx.fee)

    def has_fee_input(self, txid):
        request = self.owners(txid)[0]
        base = self.network.txs[request.bases[request.versions[txid]].txid]
        return txid not in request.signed and self.network.txs[txid].spends != base.spends

    def extra(self, request, txid):
        """Return what a version pays beyond the first, out of the request's own coins."""
        is_added_to = self.has_fee_input(txid)
        fee = request.bases[request.versions[txid]].fee if is_added_to else self.network.fee(txid)
        return fee - request.tx.fee

    def _minable(self):
        return [t for t in self.own if not self.network.rivals(t, self.settings.finality_depth)]

    def budget(self, request):
        return request.options.get("budget", self.settings.default_budget)

    def day(self):
        return self.network.dearest({txid: self.cost(txid) for txid in self._minable()})

    def day_by_coin(self):
        """Return the day as the daily limit counts it: only rivals for one coin count once."""

        def coin(tx):
            funding = (o for o in tx.spends if self._is_our_coin(o))
            return [next(funding, tx.spends[0])]

        return self.network.dearest({txid: self.cost(txid) for txid in self._minable()}, coin)

    def _is_our_coin(self, outpoint):
        is_known = outpoint[:64] in self.network.txs
        return is_known and self.network.output(outpoint)[1] == self.funding_script

    def in_doubt(self, request=None):
        """Return the fees whose send was committed, and then cut off before the node had them."""
        shares = Share.objects.filter(speedup__attempted=True).exclude(speedup__txid__in=self.own)
        shares = shares.filter(txid=request.tx.txid) if request else shares
        return sum(shares.values_list("amount", flat=True))

    def final_replacements(self):
        """Return what the callers' own replacements have taken from the daily limit."""
        return sum(
            max(0, self.extra(request, txid))
            for request in self.requests.values()
            if self.depth(request) >= self.settings.finality_depth
            and (txid := request.version_in(self.network.mined)) not in self.own
        )

    def offered_apart(self, request):
        """Return the most that it pays for coins that were cut or taken back for it."""
        txid, network = request.tx.txid, self.network
        paid = (each for each in self._minable() if txid in self.own[each])
        apart = (each for each in paid if not request.version_in(network.lineage(each)))
        return network.dearest({each: self.own[each][txid] for each in apart})

    def check_limits(self):
        network, minable = self.network, self._minable()
        assert (worst := self.day()) <= self.settings.daily_limit, (
            f"invariant 4: the day can cost {worst}"
        )
        for txid, request in self.requests.items():
            costs = {each: self.own[each][txid] for each in minable if self.own[each].get(txid)}
            lifted = {t for each in costs for t in network.lineage(each) if t in request.versions}
            for version in sorted(lifted):
                from_funding = costs.get(version, 0) if self.has_fee_input(version) else 0
                costs[version] = max(0, self.extra(request, version) + from_funding)
            worst, budget = network.dearest(costs), self.budget(request)
            assert worst <= budget, f"invariant 4: {request.name} can cost {worst} of {budget}"
        for script, (key, _) in self.withdrawals.items():
            payouts = {txid: 1 for txid in minable if self._pays(txid, script)}
            assert network.dearest(payouts) <= 1, f"{key} can be paid twice"
        for script in self.payees:
            public = self.sent | network.mined.keys() | self.own.keys()
            payouts = {txid: 1 for txid in sorted(public) if self._pays(txid, script)}
            assert network.dearest(payouts) <= 1, "a payee can be paid twice"

    def _pays(self, txid, script):
        return sum(amount for amount, to in self.network.txs[txid].outputs if to == script)

    def is_held(self, request):
        options, height = request.options, self.network.height
        return (
            height < options.get("not_before", 0)
            or height > options.get("not_after", height)
            or any(self.depth(self.requests[t]) < n for t, n in options.get("after", {}).items())
        )

    # After each step, however it ended

    def check_always(self):
        """Returns what the coordinator says of each transaction."""
        self.network.refresh()
        self._listen()
        fields = ("txid", "state", "failure", "conflict_txid", "height", "block_hash", "obstacle")
        fields += ("current_txid",)
        claims = {row.txid: row for row in Transaction.objects.values_list(*fields, named=True)}
        assert claims.keys() == self.requests.keys(), "a transaction was lost"
        for txid, request in self.requests.items():
            claim = claims[txid]
            told = f"{request.name} is {claim.state}, but its notifications say {request.state}"
            assert claim.state == request.state, f"invariant 7: {told}"
            self._check_ending(request, claim)
        return claims

    def _check_ending(self, request, claim):
        network, final = self.network, self.settings.finality_depth
        wrong = f"invariant 3: {request.name} is wrongly {claim.state} {claim.failure}"
        was_sent = request.version_in(self.sent)
        if claim.state == "finalized":
            assert self.depth(request) >= final, wrong
        elif claim.failure == "cancelled":
            assert request.cancelled and not was_sent, wrong
        elif claim.failure == "expired":
            assert network.height > request.options["not_after"] and not was_sent, wrong
        elif claim.failure == "parent_cancelled":
            parents = (r for t in network.txs[request.base.txid].parents for r in self.owners(t))
            assert not was_sent and any("failed" in each.heard for each in parents), wrong
        elif claim.state == "failed":
            live = [t for t in request.versions if t in self.sent or request.is_latest(t)]
            rivals = [network.rivals(txid, final) - request.versions.keys() for txid in live]
            assert all(rivals) and claim.conflict_txid in set().union(*rivals), wrong

    def _listen(self):
        notes = self.coordinator.pending("model")
        ids, again = [note.id for note in notes], len(self.unacknowledged)
        assert ids[:again] == self.unacknowledged, "invariant 7: one was not given again"
        for note in notes[again:]:
            assert note.id > self._last_id, "invariant 7: one came out of order, or once more"
            self._last_id = note.id
            if note.txid in self.requests:
                self._hear(self.requests[note.txid], note)
        # Acknowledge in bursts, from the front and out of order.
        done = [*ids[:8], *ids[9:10]] if len(ids) > 12 else []
        for note_id in done:
            self.coordinator.ack(note_id, "model")
        self.unacknowledged = [each for each in ids if each not in done]

    def _hear(self, request, note):
        assert note.context == {"name": request.name}
        request.heard.append(note.kind)
        if note.kind in NEWS:
            before, after = NEWS[note.kind]
            assert request.state in before, f"invariant 7: {request.name} was told {request.heard}"
            request.state = after or note.data["state"]
        if note.kind == "reorged":
            stands = note.data["block_hash"] in self.network.hashes.values()
            assert not stands, f"invariant 7: {request.name} was told of a reorg that never was"
            request.depth_told = False
        elif note.kind == "depth_reached":
            assert not request.depth_told, f"invariant 7: {request.name} was told {request.heard}"
            request.depth_told = True

    # At rest

    def check_at_rest(self):
        claims = self.check_always()
        assert self.coordinator.height() == self.network.height, "the view is not level"
        for txid, request in self.requests.items():
            self._check_state(request, claims[txid])
        check_books(self)
        self._check_secrets()
        check_dashboard(self, self.deadlines.check())
        return claims

    def _check_secrets(self):
        rungs = {t: tx for each in self.requests.values() for t, tx in each.rungs.items()}
        unsent = Version.objects.filter(
            txid__in=rungs.keys() - self.sent - self.network.mined.keys()
        )
        for txid, stored in unsent.values_list("txid", "witnesses") if rungs else ():
            assert rungs[txid].hex not in stored, "a rung that was not sent is stored in the clear"

    def _check_state(self, request, claim):
        network = self.network
        txid = request.version_in(network.mined) or request.version_in(network.mempool)
        depth, wrong = network.depth(txid), f"{request.name} is {claim.state}"
        assert txid in (None, claim.current_txid), f"{wrong} in another version than the node's"
        if depth:
            due = "finalized" if depth >= self.settings.finality_depth else "confirmed"
            assert claim.state == due, f"{wrong} at depth {depth}"
            height = network.mined[txid]
            assert (claim.height, claim.block_hash) == (height, network.hashes[height]), wrong
            is_deep = depth >= request.options.get("confirmations", depth + 1)
            assert request.depth_told or not is_deep, f"{request.name} was not told of its depth"
        elif claim.state != "failed":
            due = "in_mempool" if txid in network.mempool else "to_dispatch"
            assert claim.state == due, f"{wrong}, and should be {due}"
        is_replaced = claim.state == "in_mempool" and not request.is_latest(txid)
        is_unsent = claim.state == "to_dispatch" or is_replaced
        if is_unsent and not (request.abandoned or request.cancelled):
            [verdict] = network.chain.rpc("testmempoolaccept", [request.base.hex], 0)
            is_due = verdict["allowed"] and not self.is_held(request)
            assert not is_due, f"{request.name} is left waiting, though the node would take it"

    # At the end

    def is_excused(self, txid):
        """Whether the application's own word keeps it, or an ancestor, from the chain."""
        request = next(iter(self.owners(txid)), None)
        if txid in self.network.mined or (request and self.depth(request)):
            return False
        if request is None:
            return True
        gates = request.options.get("after", {})
        if request.cancelled or request.abandoned:
            return True
        if self.is_held(request):
            is_early = self.network.height < request.options.get("not_before", 0)
            return not is_early and all(map(self._never_confirms, gates))
        parents = [
            each for each in self.network.txs[request.base.txid].parents if each in self.network.txs
        ]
        return any(map(self.is_excused, parents))

    def _never_confirms(self, txid):
        return self.is_excused(txid) or self.requests[txid].state == "failed"

    def unfinished(self):
        """What must still come to an end."""
        network, final = self.network, self.settings.finality_depth
        open_requests = [
            request.name
            for txid, request in self.requests.items()
            if request.state not in ("finalized", "failed") and not self.is_excused(txid)
        ]
        open_own = [t[:8] for t in self.own if t in network.mempool or 0 < network.depth(t) < final]
        unpaid = [
            key
            for script, (key, _) in self.withdrawals.items()
            if self.coordinator.withdrawal(key).state != "finalized"
            or not any(self._pays(txid, script) for txid in network.mined)
        ]
        return [*open_requests, *open_own, *unpaid]
