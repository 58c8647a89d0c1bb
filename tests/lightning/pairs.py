"""Two nodes of each back end, for the contract that all of them keep."""

import contextlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from sagas.contrib.lightning.nodes import LightningNode
from sagas.contrib.lightning.nodes.lnd import LndNode
from tests.lightning.standin.api import StandIn
from tests.lightning.standin.server import Gateway
from txcoord.testing import Chain, wait_until

BACKENDS = [
    pytest.param("electrum", marks=pytest.mark.xdist_group("lightning")),
    "lnd_standin",
    "fake",
]
if os.environ.get("TEST_LND"):
    BACKENDS.append(pytest.param("lnd", marks=pytest.mark.xdist_group("lnd")))


@dataclass
class Pair:
    alice: LightningNode
    bob: LightningNode
    chain: Chain
    peer: Callable[[str], str]

    def mine(self, blocks=1):
        self.chain.mine(blocks)
        for node in (self.alice, self.bob):
            wait_until(lambda n=node: (i := n.info()).synced and i.height == self.chain.height)


@pytest.fixture
def gateways(fake_lightning, chain, tmp_path):
    with contextlib.ExitStack() as servers:
        yield {
            name: servers.enter_context(Gateway(StandIn(node, chain), tmp_path / name))
            for name, node in fake_lightning.nodes.items()
        }


@pytest.fixture(scope="session")
def real_lnd():
    named = json.loads(os.environ["TEST_LND"])
    peers = {name: named[name].pop("peer") for name in ("alice", "bob")}
    nodes = [LndNode(**named[name]) for name in peers]
    pair = Pair(*nodes, Chain(named["bitcoin_rpc_url"]), peers.get)
    for node in nodes * 6:
        pair.chain.pay(node.new_address(), 2_000_000)
    pair.mine()
    return pair


@pytest.fixture(params=BACKENDS)
def pair(request):
    if request.param == "lnd":
        return request.getfixturevalue("real_lnd")
    network = request.getfixturevalue(
        "lightning" if request.param == "electrum" else "fake_lightning"
    )
    if request.param == "lnd_standin":
        nodes = [gateway.node for gateway in request.getfixturevalue("gateways").values()]
        return Pair(*nodes, network.chain, network.peer)
    return Pair(network.alice, network.bob, network.chain, network.peer)
