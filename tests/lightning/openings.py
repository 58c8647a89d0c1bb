"""Tells the story of one channel opening, on real or fake nodes."""

from sagas import State, operations
from sagas.contrib.lightning.channels import channel_open
from sagas.contrib.lightning.testing import LightningStack
from sagas.models import Run
from txcoord.testing import wait_until

CAPACITY = 400_000


class Opening:
    def __init__(self, network, coordinator, driver):
        self.network, self.coordinator, self.driver = network, coordinator, driver
        self.chain, self.alice = network.chain, network.alice
        self.terms = {"node": "alice", "peer": network.peer("bob"), "capacity_sat": CAPACITY}
        coordinator.add_funding(self.chain.pay(coordinator.funding_address(), 100_000))
        self._settle()
        self.balance_before = self.alice.balances().onchain_sat

    def start(self, **terms):
        """Go as far as the coordinator has the funding, before its first pass."""
        self.run = channel_open.start(1, self.terms | terms)
        self.driver.drain()
        return self

    def broadcast(self, **terms):
        self.start(**terms).step()
        assert self.txid in self.chain.mempool(), self.status.detail
        return self

    @property
    def status(self):
        return self.run.status()

    @property
    def row(self):
        return Run.objects.get(pk=self.run.pk)

    @property
    def point(self):
        return self.status.facts["channel_point"]

    @property
    def txid(self):
        return self.point.partition(":")[0]

    @property
    def lost_sat(self):
        return self.balance_before - self.alice.balances().onchain_sat

    def step(self):
        """Let a minute pass."""
        self._settle()
        self.driver.skip(60)
        self.coordinator.settle()

    def mine(self, blocks=1):
        self.chain.mine(blocks)
        self.step()

    def reaches(self, state, *, mining=0):
        def is_there():
            self.mine(mining) if mining else self.step()
            return self.status.state is state or self.status.finished

        wait_until(is_there, f"the run to be {state}")
        assert self.status.state is State(state), self.status
        return self.status

    def answer(self, word):
        operations.resume(self.row, actor="operator", word=word)

    def _settle(self):
        if isinstance(self.network, LightningStack):
            self.network.sync()
        self.coordinator.settle()
