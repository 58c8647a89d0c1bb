"""The examples of docs/how-to/signers.md, through the coordinator."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from bitcoin.core.script import OP_CHECKSIG, CScript

from txcoord.rawtx import address_of
from txcoord.signing import LocalSigner, crypto

PAGE = (Path(__file__).parents[2] / "docs/how-to/signers.md").read_text()
REMOTE_SIGNER, DISPATCH = re.findall("```python\n(.*?)```", PAGE, re.S)
vault = LocalSigner("33" * 32, "regtest")


class Vault(BaseHTTPRequestHandler):
    def do_POST(self):
        signed = vault.sign(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(signed)


@pytest.fixture
def remote_signer(monkeypatch, tmp_path):
    (tmp_path / "my_signer.py").write_text(REMOTE_SIGNER)
    monkeypatch.syspath_prepend(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Vault) as server:
        monkeypatch.setenv("SIGNER_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield "my_signer.RemoteSigner"
        server.shutdown()


def assert_lifted(chain, coordinator, txid):
    """It confirms in a market that it does not pay for."""
    for _ in range(6):
        chain.fill_mempool(rate=20)
        coordinator.settle()
        chain.mine()
        if chain.confirmations(txid):
            break
    coordinator.settle()
    assert coordinator.status(txid).paid > 0


def test_a_remote_signer_spends_an_anchor_with_a_script(chain, configure, remote_signer):
    coordinator = configure(
        KEY=None,
        SIGNER=remote_signer,
        FUNDING_ADDRESS=address_of(vault.funding_script, "regtest"),
        ANCHOR_ADDRESS=address_of(vault.anchor_script, "regtest"),
    )
    coordinator.add_funding(chain.pay(coordinator.funding_address(), 100_000))
    script = CScript([vault.public_key, OP_CHECKSIG])
    parent = chain.build(anchor=crypto.p2wsh_script(script))

    exec(DISPATCH, {"coordinator": coordinator, "raw_tx": parent.hex, "script": script})

    assert_lifted(chain, coordinator, parent.txid)


@pytest.mark.chain(args=["-disablewallet=0"])
def test_a_wallet_signs_speedups_with_no_key_on_the_worker(chain, configure):
    chain.rpc("createwallet", "fees")
    coordinator = configure(
        KEY=None,
        SIGNER="wallet",
        WALLET_URL=f"{chain.url}/wallet/fees",
        FUNDING_ADDRESS=chain.rpc("getnewaddress", "", "bech32"),
        ANCHOR_ADDRESS=chain.rpc("getnewaddress", "", "bech32m"),
    )
    coordinator.add_funding(chain.pay(coordinator.funding_address(), 100_000))

    txid = coordinator.dispatch(chain.build(anchor=coordinator.anchor_address()).hex, anchor=1)

    assert_lifted(chain, coordinator, txid)
