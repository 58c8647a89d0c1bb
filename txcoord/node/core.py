"""Bitcoin Core's RPC interface. It needs no txindex and no wallet, and the node may be pruned."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from txcoord.errors import RpcError
from txcoord.node.protocol import BlockUnavailable, ChainMoved, Node
from txcoord.node.rpc import Call, Rpc
from txcoord.node.values import BlockFees, Header, NodeStatus, Utxo
from txcoord.policy.depth import Bid, block_rate, sample_block
from txcoord.policy.mempool import Entry
from txcoord.policy.relay import Relay
from txcoord.policy.units import FeeRate, Sats, rate_of
from txcoord.rawtx import BlockTx, Outpoint, Tx, decode

RPC_MISC_ERROR = -1
RPC_NOT_FOUND = -5
RPC_INVALID_PARAMETER = -8
BATCH_CALLS = 2000
PROBED_OUTPUTS = 20
SMALL_BLOCK = 500
"""A block of up to this many transactions is decoded whole. A larger one is sampled."""
NETWORK_NAMES = {"main": "mainnet", "test": "testnet"}
# The coordinator has limits of its own. The node's would refuse a small child of a large parent.
ANY_RATE, ANY_BURN = 0, 21_000_000


def _sats(btc: Decimal | int) -> int:
    return int(btc * 100_000_000)


def _entry(reply: dict[str, Any]) -> Entry:
    return Entry(
        fee=_sats(reply["fees"]["base"]),
        vsize=reply["vsize"],
        parents=frozenset(reply["depends"]),
        descendant_count=reply["descendantcount"],
        descendant_vsize=reply["descendantsize"],
    )


class BitcoinCore(Node):
    def __init__(self, rpc: Rpc) -> None:
        self.rpc = rpc

    @property
    def name(self) -> str:
        return self.rpc.host

    @contextmanager
    def session(self) -> Iterator["BitcoinCore"]:
        with self.rpc.session() as rpc:
            yield BitcoinCore(rpc)

    # The chain

    def status(self) -> NodeStatus:
        chain, mempool, network = self.rpc.batch(
            [("getblockchaininfo",), ("getmempoolinfo",), ("getnetworkinfo",)]
        )
        # A regtest chain counts as downloading whenever nobody has mined for a day.
        downloading = chain["initialblockdownload"] and chain["chain"] != "regtest"
        return NodeStatus(
            network=NETWORK_NAMES.get(chain["chain"], chain["chain"]),
            height=chain["blocks"],
            tip=chain["bestblockhash"],
            tip_time=chain["time"],
            median_time=chain["mediantime"],
            headers=chain["headers"],
            starting=downloading or not mempool["loaded"],
            peers=network["connections"],
            relays=network["localrelay"],
            prune_height=chain.get("pruneheight", 0),
            relay=Relay(
                version=network["version"],
                floor=FeeRate(_sats(mempool["mempoolminfee"])),
                min_relay=FeeRate(_sats(mempool["minrelaytxfee"])),
                increment=FeeRate(_sats(network["incrementalfee"])),
            ),
            mempool_size=mempool["size"],
            mempool_vsize=mempool["bytes"],
            mempool_fee=_sats(mempool["total_fee"]),
        )

    def best_hash(self) -> str:
        return str(self.rpc.call("getbestblockhash"))

    def knows_block(self, block_hash: str) -> bool:
        return self._ask([("getblockheader", block_hash)], absent=RPC_NOT_FOUND)[0] is not None

    def hashes(self, heights: Iterable[int], tip: str | None = None) -> list[str]:
        found = self._ask([("getblockhash", h) for h in heights], tip, RPC_INVALID_PARAMETER)
        if None in found:
            raise ChainMoved("The node's chain has become shorter.")
        return found

    def headers(self, heights: Iterable[int], tip: str | None = None) -> list[Header]:
        replies = self._ask([("getblockheader", each) for each in self.hashes(heights, tip)])
        return [
            Header(
                r["height"], r["hash"], r.get("previousblockhash", ""), r["mediantime"], r["nTx"]
            )
            for r in replies
        ]

    def raw_blocks(self, hashes: Iterable[str]) -> list[bytes]:
        wanted = list(hashes)
        raws = self._ask([("getblock", each, 0) for each in wanted], absent=RPC_MISC_ERROR)
        if None in raws:
            raise BlockUnavailable(position := raws.index(None), wanted[position])
        return [bytes.fromhex(raw) for raw in raws]

    def block_fees(self, block_hash: str, transactions: Sequence[BlockTx]) -> BlockFees:
        # `getblockstats` cuts rates to whole sat/vB and knows no packages.
        sample = sample_block(transactions) if len(transactions) > SMALL_BLOCK else None
        if sample and (rate := self._sampled_rate(block_hash, sample)) is not None:
            return BlockFees(sum(tx.weight for tx in transactions[1:]), rate)
        return self._decoded_fees(block_hash)

    def _sampled_rate(self, block_hash: str, txids: Sequence[str]) -> FeeRate | None:
        """Return None unless the rates of these transactions rise, as `sample_block` expects."""
        txs = self.rpc.try_batch([("getrawtransaction", txid, 2, block_hash) for txid in txids])
        if any(isinstance(tx, RpcError) or "fee" not in tx for tx in txs):
            return None
        rates = [rate_of(Sats(_sats(tx["fee"])), tx["vsize"]) for tx in txs]
        return rates[0] if rates == sorted(rates) else None

    def _decoded_fees(self, block_hash: str) -> BlockFees:
        [block] = self.rpc.try_batch([("getblock", block_hash, 2)])
        paying = [] if isinstance(block, RpcError) else [tx for tx in block["tx"] if "fee" in tx]
        bids = [
            Bid(tx["txid"], _sats(tx["fee"]), tx["vsize"], [txin["txid"] for txin in tx["vin"]])
            for tx in paying
        ]
        return BlockFees(sum(tx["weight"] for tx in paying), block_rate(bids))

    def utxos(
        self, outpoints: Iterable[str], tip: str | None = None, *, mempool: bool = False
    ) -> dict[str, Utxo]:
        wanted = list(outpoints)
        calls = [("gettxout", *Outpoint.parse(each), mempool) for each in wanted]
        return {
            outpoint: Utxo(
                _sats(reply["value"]),
                bytes.fromhex(reply["scriptPubKey"]["hex"]),
                reply["confirmations"],
                reply["coinbase"],
            )
            for outpoint, reply in zip(wanted, self._ask(calls, tip), strict=True)
            if reply is not None
        }

    def mined_heights(self, txids: Iterable[str], height: int, tip: str) -> dict[str, int]:
        """It finds any with -txindex, and otherwise those with an early output that is unspent."""
        wanted = list(txids)
        replies = self._ask([("getrawtransaction", txid, 1) for txid in wanted], tip, RPC_NOT_FOUND)
        depths = {t: r.get("confirmations", 0) for t, r in zip(wanted, replies, strict=True) if r}
        outputs = {f"{t}:{n}": t for t in wanted if t not in depths for n in range(PROBED_OUTPUTS)}
        depths |= {outputs[o]: utxo.confirmations for o, utxo in self.utxos(outputs, tip).items()}
        return {txid: height - depth + 1 for txid, depth in depths.items() if depth}

    # The mempool

    def mempool(self, tip: str | None = None) -> set[str]:
        return set(self._ask([("getrawmempool",)], tip)[0])

    def in_mempool(self, txids: Iterable[str], tip: str | None = None) -> set[str]:
        wanted = list(txids)
        entries = self._ask([("getmempoolentry", txid) for txid in wanted], tip, RPC_NOT_FOUND)
        return {txid for txid, entry in zip(wanted, entries, strict=True) if entry}

    def whole_mempool(self) -> list[Bid]:
        entries = self.rpc.call("getrawmempool", True)
        bids = [
            Bid(txid, _sats(e["fees"]["base"]), -(-e["weight"] // 4), e["depends"], e["height"])
            for txid, e in entries.items()
        ]
        # Of two children, a miner takes the parent with the dearer.
        return sorted(
            bids, key=lambda bid: (entries[bid.txid]["ancestorcount"], -bid.fee * 1000 // bid.vsize)
        )

    def next_block(self) -> list[Bid] | None:
        [reply] = self.rpc.try_batch([("getblocktemplate", {"rules": ["segwit", "signet"]})])
        if isinstance(reply, RpcError):
            return None
        txids = [tx["txid"] for tx in reply["transactions"]]
        return [
            Bid(tx["txid"], tx["fee"], -(-tx["weight"] // 4), [txids[n - 1] for n in tx["depends"]])
            for tx in reply["transactions"]
        ]

    def estimate(self) -> FeeRate | None:
        [reply] = self.rpc.try_batch([("estimatesmartfee", 2, "economical")])
        if isinstance(reply, RpcError) or "feerate" not in reply:
            return None
        return FeeRate(_sats(reply["feerate"]))

    def mempool_relatives(self, txids: Iterable[str], tip: str | None = None) -> dict[str, Entry]:
        replies: dict[str, Any] = {}

        def follow(start: set[str], link: str) -> None:
            while wanted := sorted(start - replies.keys()):
                calls = [("getmempoolentry", txid) for txid in wanted]
                replies.update(zip(wanted, self._ask(calls, tip, RPC_NOT_FOUND), strict=True))
                start = {t for txid in wanted if replies[txid] for t in replies[txid][link]}

        follow(set(txids), "spentby")
        for link in ("depends", "spentby", "depends"):
            follow({txid for each in replies.values() if each for txid in each[link]}, link)
        return {txid: _entry(reply) for txid, reply in replies.items() if reply}

    def mempool_transactions(self, txids: Iterable[str], tip: str | None = None) -> dict[str, Tx]:
        calls = [("getrawtransaction", txid) for txid in txids]
        found = (decode(bytes.fromhex(raw)) for raw in self._ask(calls, tip, RPC_NOT_FOUND) if raw)
        return {tx.txid: tx for tx in found}

    def spenders(self, outpoints: Iterable[str], tip: str | None = None) -> dict[str, str]:
        wanted = [Outpoint.parse(each)._asdict() for each in outpoints]
        parts = (wanted[at : at + BATCH_CALLS] for at in range(0, len(wanted), BATCH_CALLS))
        answers = self._ask([("gettxspendingprevout", part) for part in parts], tip)
        return {
            f"{reply['txid']}:{reply['vout']}": reply["spendingtxid"]
            for replies in answers
            for reply in replies
            # With its spender index, Core 31 also names a spender that is in a block.
            if "spendingtxid" in reply and "blockhash" not in reply
        }

    # Sending

    def send(self, raws: Sequence[bytes]) -> list[str | None]:
        calls = [("sendrawtransaction", raw.hex(), ANY_RATE, ANY_BURN) for raw in raws]
        return [str(r) if isinstance(r, RpcError) else None for r in self.rpc.try_batch(calls)]

    def send_package(self, raws: Sequence[bytes]) -> str:
        hexes = [raw.hex() for raw in raws]
        [reply] = self.rpc.try_batch([("submitpackage", hexes, ANY_RATE, ANY_BURN)])
        if isinstance(reply, RpcError):
            return str(reply)
        errors = [each["error"] for each in reply["tx-results"].values() if "error" in each]
        return "; ".join([reply["package_msg"], *errors])

    def test(self, raw: bytes) -> str | None:
        [reply] = self.rpc.call("testmempoolaccept", [raw.hex()], ANY_RATE)
        return None if reply.get("allowed") else str(reply.get("reject-reason", ""))

    def _ask(
        self, calls: Sequence[Call], tip: str | None = None, absent: int | None = None
    ) -> list[Any]:
        """Return the results in order, with None where the error code is `absent`."""
        results = []
        for start in range(0, len(calls), BATCH_CALLS):
            part = list(calls[start : start + BATCH_CALLS])
            replies = self.rpc.try_batch([*part, ("getbestblockhash",)] if tip else part)
            if tip and replies.pop() != tip:
                raise ChainMoved("A block arrived in the middle of the pass.")
            for reply in replies:
                if isinstance(reply, RpcError) and reply.code != absent:
                    raise reply
                results.append(None if isinstance(reply, RpcError) else reply)
        return results
