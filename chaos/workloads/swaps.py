"""Swaps in both directions. Alice is the user, and Bob the provider."""

import contextlib
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from hashlib import sha256

from chaos.history import History
from chaos.workloads.application import Application
from sagas import State
from sagas.contrib.lightning.models import Path, Side, Swap
from sagas.contrib.lightning.nodes import InvoiceState, LightningNode, PaymentState
from sagas.contrib.lightning.swaps import forward_swap, reverse_swap
from sagas.errors import NotAllowed
from sagas.models import Run
from txcoord import Coordinator

MOST_OPEN = 6
NODE_OF = {Side.USER.value: "alice", Side.PROVIDER.value: "bob"}


class Swaps:
    def __init__(
        self, nodes: Mapping[str, LightningNode], app: Application, rng: random.Random
    ) -> None:
        self._nodes, self._app, self._rng = nodes, app, rng
        self._before = {name: node.balances() for name, node in nodes.items()}
        self._runs = Run.objects.filter(saga__in=[forward_swap.name, reverse_swap.name])
        self._offered = 0
        self.started: set[str] = set()

    def offer(self) -> None:
        self._offered += 1
        saga, name = (reverse_swap, forward_swap)[self._offered % 2], str(self._offered)
        amount = self._rng.randint(60_000, 120_000)

        def start() -> None:
            others = self._runs.filter(finished_at=None).exclude(run_id=name)
            if others.count() < MOST_OPEN:
                saga.start(name, {"amount_sat": amount, "max_fee_sat": 30_000, "node": "alice"})
                self.started.add(name)

        self._app.ask(start)

    def regret(self) -> None:
        """The user cancels the newest swap, wherever it stands."""

        def cancel() -> None:
            if run := self._runs.order_by("pk").last():
                saga = forward_swap if run.saga == forward_swap.name else reverse_swap
                with contextlib.suppress(NotAllowed):
                    saga.get(run.run_id).cancel()

        self._app.ask(cancel)

    def next_due_height(self) -> int | None:
        """The first block at which an open swap has something to do, if all just wait."""
        if Run.objects.filter(finished_at=None).exclude(state=State.WAITING).exists():
            return None
        swaps = Swap.objects.filter(run__finished_at=None, due_height__isnull=False)
        return swaps.order_by("due_height").values_list("due_height", flat=True).first()

    def outcomes(self) -> Counter[str]:
        return Counter(f"{run.saga} {run.state} {run.code}".strip() for run in self._runs.all())

    def audit(self, history: History) -> Iterator[str]:
        for name in self.started - set(self._runs.values_list("run_id", flat=True)):
            yield f"Swap {name} was accepted and then lost."
        # The table is only the list of hashes and addresses to ask the nodes about.
        sides: dict[str, list[Swap]] = {}
        for swap in Swap.objects.select_related("run"):
            sides.setdefault(swap.payment_hash, []).append(swap)
        on_chain: Counter[str] = Counter()
        in_channel: Counter[str] = Counter()
        for payment_hash, views in sides.items():
            for problem in self._problems(views, history, on_chain, in_channel):
                yield f"Swap {payment_hash} {problem}."
        for name, node in self._nodes.items():
            now, before = node.balances(), self._before[name]
            if (moved := now.onchain_sat - before.onchain_sat) != on_chain[name]:
                yield f"{name}'s wallet moved by {moved} sat, its swaps by {on_chain[name]}."
            if (moved := now.local_msat - before.local_msat) != in_channel[name]:
                yield f"{name}'s channel moved by {moved} msat, its swaps by {in_channel[name]}."

    def _problems(
        self, views: list[Swap], history: History, on_chain: Counter[str], in_channel: Counter[str]
    ) -> Iterator[str]:
        """Also adds to the counters what this swap should have moved for each node."""
        swap = views[0]
        locker, claimer = sorted(
            self._nodes, key=lambda name: (name == NODE_OF[swap.side]) == (swap.path == Path.CLAIM)
        )
        payment = self._nodes[claimer].payment(swap.payment_hash)
        invoice = self._nodes[locker].invoice(swap.payment_hash)
        if payment and payment.state == PaymentState.PENDING:
            yield "has a payment that still hangs"
        paid = False
        if invoice and invoice.state == InvoiceState.SETTLED:
            paid = True
            in_channel.update({locker: invoice.received_msat, claimer: -invoice.received_msat})

        coins, claimed = history.paid_to(swap.address), False
        anchor_address = Coordinator.from_settings().anchor_address()
        if len(coins) > 1:
            yield f"was locked {len(coins)} times"
        for coin in coins:
            lockup = history.mined[coin.outpoint.partition(":")[0]]
            anchors = sum(out.amount for out in lockup.outputs if out.address == anchor_address)
            on_chain[locker] -= coin.amount + lockup.fee + anchors
            if (spend := history.spenders.get(coin.outpoint)) is None:
                yield f"left {coin.amount} sat locked in {coin.outpoint}"
                continue
            hashes = (sha256(bytes.fromhex(item)).hexdigest() for item in spend.witness)
            claimed = swap.payment_hash in hashes
            on_chain[claimer if claimed else locker] += spend.outputs[0].amount
        if claimed != paid:
            yield "was claimed and not paid" if claimed else "was paid and not claimed"
        for view in views:
            if view.run and (view.run.state == State.COMPLETED) != paid:
                yield f"is {view.run.state} for the {view.side}, and {'is' if paid else 'not'} paid"
