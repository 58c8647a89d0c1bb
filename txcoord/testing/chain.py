"""A regtest chain that a test or a demo can tell a story with. Rates are in sat/vB."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, Self

from bitcoin.core import COIN

from txcoord.testing import mempool
from txcoord.testing.coins import CoinPool
from txcoord.testing.services.bitcoind import BLOCK_WEIGHT, Bitcoind, Rpc
from txcoord.testing.services.process import wait_until
from txcoord.testing.wallet import DUST, REPLACEABLE, Coin, Rate, Tx, fee_at, random_address, spend

SMALLEST_WEIGHT = 437  # one input and one output
ROOM_BESIDE_COINBASE = 3_992_000
LARGEST_SCRIPT = 900_000


class Chain:
    def __init__(self, node: Bitcoind | str, coins: CoinPool | None = None) -> None:
        """`node` is one of ours, or the URL of a regtest node that somebody else runs."""
        self._node = None if isinstance(node, str) else node
        self.rpc = Rpc(node) if isinstance(node, str) else node.rpc
        self.url = self.rpc.url
        self.block_weight = BLOCK_WEIGHT if isinstance(node, str) else node.block_weight
        self._clock = 0
        if (network := self.rpc("getblockchaininfo")["chain"]) != "regtest":
            raise ValueError(f"The node is on {network}, and mining at will needs regtest.")
        self.coins = coins or CoinPool(self.rpc)
        if coins is None:
            self.coins.mine_coins()

    @classmethod
    @contextlib.contextmanager
    def temporary(
        cls, args: Sequence[str] = (), *, block_weight: int = BLOCK_WEIGHT
    ) -> Iterator[Self]:
        with Bitcoind.temporary(args, block_weight=block_weight) as node:
            yield cls(node)

    # Queries

    @property
    def node(self) -> Bitcoind:
        assert self._node is not None, "Somebody else runs this node."
        return self._node

    @property
    def height(self) -> int:
        return int(self.rpc("getblockcount"))

    @property
    def floor(self) -> Fraction:
        return Fraction(int(self.rpc("getmempoolinfo")["mempoolminfee"] * COIN), 1000)

    @property
    def has_clusters(self) -> bool:
        """Whether the node has the relay rules of Bitcoin Core 31 or later."""
        return int(self.rpc("getnetworkinfo")["version"]) >= 31_00_00

    def mempool(self) -> set[str]:
        return set(self.rpc("getrawmempool"))

    def confirmations(self, tx: Tx | str) -> int:
        """Return its depth in the best chain, or 0."""
        block = self._block_with(_txid(tx))
        return int(block["confirmations"]) if block else 0

    def transaction(self, tx: Tx | str) -> dict[str, Any]:
        """Decode a transaction that is in the mempool or the chain, and add `fee` in sat."""
        txid = _txid(tx)
        if block := self._block_with(txid):
            [found] = (t for t in self.rpc("getblock", block["hash"], 2)["tx"] if t["txid"] == txid)
            return {**found, "fee": int(found["fee"] * COIN)}
        fee = self.rpc("getmempoolentry", txid)["fees"]["base"]
        return {**self.rpc("getrawtransaction", txid, 1), "fee": int(fee * COIN)}

    def spender(self, outpoint: str) -> str | None:
        """Return the txid that spends `outpoint` in the mempool."""
        txid, vout = outpoint.split(":")
        [answer] = self.rpc("gettxspendingprevout", [{"txid": txid, "vout": int(vout)}])
        return str(answer["spendingtxid"]) if "spendingtxid" in answer else None

    def _block_with(self, txid: str) -> dict[str, Any] | None:
        block: dict[str, Any] = self.rpc("getblock", self.rpc("getbestblockhash"))
        while txid not in block["tx"]:
            if block["height"] <= self.coins.first_height:
                return None
            block = self.rpc("getblock", block["previousblockhash"])
        return block

    # Transactions

    def build(
        self,
        *,
        rate: Rate = 1,
        fee: int | None = None,
        anchor: str | bytes | None = None,
        anchor_value: int = DUST,
        inputs: Sequence[Coin] = (),
        outputs: Sequence[tuple[str | bytes, int]] = (),
        version: int = 2,
        locktime: int = 0,
        sequence: int = REPLACEABLE,
    ) -> Tx:
        """Sign, but do not send: change at 0, `anchor` at 1, then `outputs` (address or script)."""
        wanted = [*([(anchor, anchor_value)] if anchor is not None else []), *outputs]
        paid = [(self._script(to), value) for to, value in wanted]
        scripts = [to for to, _ in paid]
        if not inputs:
            most = fee_at(rate, 10, scripts) if fee is None else fee
            inputs = self.coins.take(sum(value for _, value in paid) + most + 100 * DUST)
        fee = fee_at(rate, len(inputs), scripts) if fee is None else fee
        fields = {"version": version, "locktime": locktime, "sequence": sequence}
        return spend(inputs, paid, fee, change_key=self.coins.change_key, **fields)

    def double_spend(self, tx: Tx, *, rate: Rate = 200, fee: int | None = None) -> Tx:
        """Build an unsent transaction that spends the first input of `tx`."""
        return self.build(inputs=tx.inputs[:1], rate=rate, fee=fee)

    def send(self, tx: Tx | str) -> str:
        return str(self.rpc("sendrawtransaction", _raw(tx), 0))

    def pay(self, address: str | bytes, sats: int, *, confirm: bool = True) -> str:
        """Pay in a new block, or else in the mempool. Returns "txid:vout"."""
        tx = self._filler_tx(1, [(address, sats)])
        if confirm:
            self.mine_only(tx)
        else:
            self.send(tx)
        return tx.outpoint(1)

    def mint(self, count: int, value: int = 100_000) -> None:
        """Mine a block that makes `count` more coins, up to 30,000, for `build` to draw on."""
        self.coins.split(self.coins.take(count * value + DUST), [value] * count)

    def _script(self, to: str | bytes) -> bytes:
        if isinstance(to, bytes):
            return to
        answer = self.rpc("validateaddress", to)
        if not answer["isvalid"]:
            raise ValueError(f"{to!r} is not a regtest address: {answer['error']}")
        return bytes.fromhex(answer["scriptPubKey"])

    def _filler_tx(self, rate: Rate, outputs: Sequence[tuple[str | bytes, int]] = ()) -> Tx:
        tx = self.build(rate=rate, outputs=outputs)
        self.coins.unconfirmed.append(tx.change)
        return tx

    # Blocks. Each pays a new address, or a block mined again after a reorg would be the old one.

    def mine(self, blocks: int = 1) -> list[str]:
        """Mine the best fee rates that fit into `block_weight`, and return the block hashes."""
        if self._node is None:  # its blocks may be of any size, so choose as it would
            return [self.mine_only(*self._best_packages(0)) for _ in range(blocks)]
        return list(self.rpc("generatetoaddress", blocks, random_address()))

    def mine_only(self, *txs: Tx | str) -> str:
        """Mine a block of exactly these: each is a `Tx`, raw hex or a txid in the mempool."""
        return str(self.rpc("generateblock", random_address(), [_raw(tx) for tx in txs])["hash"])

    def mine_at(self, rate: Rate, blocks: int = 1) -> None:
        """Mine full blocks of the packages that pay `rate`, and a filler that pays as much."""
        for _ in range(blocks):
            chosen = self._best_packages(rate)
            room = min(self.block_weight, ROOM_BESIDE_COINBASE) - sum(chosen.values())
            padding = min((room - SMALLEST_WEIGHT) // 4 - 13, LARGEST_SCRIPT)
            filler = [self._filler_tx(rate, [(_data_script(padding), 0)])] if padding > 0 else []
            self.mine_only(*chosen, *filler)

    def _best_packages(self, rate: Rate) -> dict[str, int]:
        entries = self.rpc("getrawmempool", True)
        room = min(self.block_weight, ROOM_BESIDE_COINBASE)
        chosen = mempool.best_packages(entries, Fraction(str(rate)), room)
        return {txid: entries[txid]["weight"] for txid in chosen}

    def reorg(self, depth: int, with_: Sequence[Tx | str] = ()) -> None:
        """Replace the last `depth` blocks by `depth + 1`, empty but for `with_` in the first."""
        self.rpc("invalidateblock", self.rpc("getblockhash", self.height - depth + 1))
        self.mine_only(*with_)
        for _ in range(depth):
            self.mine_only()

    def set_clock(self, timestamp: int) -> None:
        """Fix the time that the node stamps on blocks; 0 gives it the real time again."""
        self._clock = timestamp
        self.rpc("setmocktime", timestamp)

    # The mempool

    def fill_mempool(self, rate: Rate, blocks: int = 1) -> set[str]:
        """Send `blocks` blocks of fillers that pay `rate`, and return their txids.

        They are as small as transactions come, so no other slips into a gap that they leave.
        """
        count = blocks * (self.block_weight // SMALLEST_WEIGHT)
        return {self.send(self._filler_tx(rate)) for _ in range(count)}

    def raise_floor(self, rate: Rate) -> None:
        """Overflow the mempool until its floor is just over `rate`, then take the flood away."""
        outputs = [(b"\x00\x20" + os.urandom(32), DUST)] * 2000
        flood = []
        while self.floor < Fraction(str(rate)):
            flood.append(self.build(rate=rate, outputs=outputs))
            self.rpc("submitpackage", [flood[-1].hex], 0)  # being refused is no error here
        self.evict(*flood)
        self.coins.add([coin for tx in flood for coin in tx.inputs])

    def evict(self, *txs: Tx | str) -> None:
        """Drop these and their descendants from the mempool."""
        mempool.drop(self.rpc, {_txid(tx) for tx in txs}, self._clock)

    # The node

    def restart(self, *, keep_mempool: bool = False, args: Sequence[str] = ()) -> None:
        self.node.stop()
        if not keep_mempool:
            (self.node.data / "mempool.dat").unlink(missing_ok=True)
        self.node.command += args
        self.node.start()
        self.set_clock(self._clock)

    def connect(self, other: "Chain") -> None:
        """Join two nodes peer to peer, and wait until they agree on the tip."""
        self.rpc("addnode", f"127.0.0.1:{other.node.p2p_port}", "onetry")
        wait_until(lambda: any(p["version"] for p in self.rpc("getpeerinfo")), "the handshake")
        self.sync(other)

    def sync(self, other: "Chain") -> None:
        wait_until(
            lambda: self.rpc("getbestblockhash") == other.rpc("getbestblockhash"), "the same tip"
        )


def _txid(tx: Tx | str) -> str:
    return tx if isinstance(tx, str) else tx.txid


def _data_script(size: int) -> bytes:
    """No mempool takes a second OP_RETURN, so a reorg does not bring its transaction back."""
    data = bytes(max(0, size - 7))
    return (b"\x6a\x6a\x4e" + len(data).to_bytes(4, "little") + data)[:size]


def _raw(tx: Tx | str) -> str:
    return tx if isinstance(tx, str) else tx.hex
