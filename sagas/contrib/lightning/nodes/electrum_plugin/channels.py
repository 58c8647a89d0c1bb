import asyncio
import contextlib
import os
from collections import defaultdict
from typing import Any

from electrum.bitcoin import DummyAddress, address_to_scripthash, make_op_return
from electrum.interface import GracefulDisconnect
from electrum.lnchannel import ChannelState
from electrum.lntransport import ConnStringFormatError
from electrum.lnutil import MIN_FUNDING_SAT
from electrum.transaction import PartialTxOutput
from electrum.wallet import get_locktime_for_new_transaction

from .base import Record, Refused
from .coins import Reserving, to_output

PEER_TIMEOUT = 15
REDIAL_TIMEOUT = 5
_turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)


class Channels(Reserving):
    async def connect(self, peer: str) -> None:
        # Electrum takes 20 s to give up even on a closed port, so this does not wait.
        await self._lightning.lnpeermgr.add_peer(peer)

    async def negotiate(self, key: str, request: Record) -> Record:
        async with _turns[key]:
            if earlier := self._earlier(key, request):
                return earlier
            self._check(request)
            peer = await self._connected(request["peer"])
            unsigned = self._funding(key, request, peer.pubkey)
            try:
                channel, transaction = await peer.channel_establishment_flow(
                    funding_tx=unsigned,
                    funding_sat=request["capacity_sat"],
                    push_msat=request["push_sat"] * 1000,
                    public=request["public"],
                    temp_channel_id=os.urandom(32),
                )
            except GracefulDisconnect as refusal:
                self._unfreeze(key)
                raise Refused(f"The peer turned the channel down: {refusal}") from None
            point = channel.funding_outpoint
            self._save(key, channel_point=point.to_str())
            signed = self._signed(transaction) | {"output_index": point.output_index}
            self._save(key, signed=signed, request=request)
            return signed

    async def find(self, channel_point: str) -> Record | None:
        channel = self._lightning.channel_by_txo(channel_point)
        if channel is None:
            return None
        state = channel.get_state()
        if state < ChannelState.FUNDED:
            return {"state": "pending"}
        if state <= ChannelState.OPEN:
            return {"state": "open", "active": channel.is_active()}
        return {
            "state": "closed" if state == ChannelState.REDEEMED else "closing",
            "closing_txid": self._wallet.adb.get_spender(channel_point),
        }

    async def forget(self, key: str) -> None:
        async with _turns[key]:
            record = self._load(key)
            point = record.get("channel_point")
            if channel := point and self._lightning.channel_by_txo(point):
                if request := record.get("request"):
                    # It is told only once, and Electrum is slow to redial after a break.
                    with contextlib.suppress(ConnectionError, ConnStringFormatError):
                        await self._connected(request["peer"], REDIAL_TIMEOUT)
                await self._drop(channel)
            self._unfreeze(key, for_good=True)

    async def force_close(self, channel_point: str) -> None:
        channel = self._lightning.channel_by_txo(channel_point)
        if channel is None:
            raise Refused(f"The node has no channel {channel_point}.")
        if channel.get_state() < ChannelState.FORCE_CLOSING:
            await self._lightning.force_close_channel(channel.channel_id)

    async def _connected(self, address: str, seconds: int = PEER_TIMEOUT) -> Any:
        peer = await self._lightning.lnpeermgr.add_peer(address)
        await asyncio.wait([peer.initialized], timeout=seconds)
        if not peer.is_initialized():
            raise ConnectionError(f"The peer {address} cannot be reached.")
        return peer

    def _check(self, request: Record) -> None:
        config, capacity = self._wallet.config, request["capacity_sat"]
        if not MIN_FUNDING_SAT <= capacity <= config.LIGHTNING_MAX_FUNDING_SAT:
            raise Refused(
                f"Electrum opens channels of {MIN_FUNDING_SAT} to "
                f"{config.LIGHTNING_MAX_FUNDING_SAT} sat, not {capacity}."
            )
        if request["public"] and not config.EXPERIMENTAL_LN_FORWARD_PAYMENTS:
            raise Refused("Electrum opens only private channels.")

    def _funding(self, key: str, request: Record, peer_id: bytes) -> Any:
        """As Electrum's own `mktx_for_open_channel`, with the coordinator's anchor added."""
        outputs = [
            PartialTxOutput.from_address_and_value(DummyAddress.CHANNEL, request["capacity_sat"]),
            to_output(request["anchor"]),
        ]
        if self._lightning.has_recoverable_channels():
            backup = make_op_return(self._lightning.cb_data(peer_id))
            outputs.append(PartialTxOutput(scriptpubkey=backup, value=0))
        transaction = self._unsigned(key, outputs, request["fee_rate_sat_vb"], for_channel=True)
        # The funding key is derived from the peer and the lock time, and may be used only once.
        height = get_locktime_for_new_transaction(
            self._wallet.network, include_random_component=False
        )
        recent = [
            channel
            for channel in self._lightning.channels.values()
            if channel.node_id == peer_id and channel.storage.get("init_height", 0) >= height
        ]
        transaction.locktime = max(0, height - len(recent))
        return transaction

    async def _drop(self, channel: Any) -> None:
        # The server is asked afresh, as the wallet hears of a new block a moment late.
        script = address_to_scripthash(channel.get_funding_address())
        if await self._wallet.network.get_history_for_scripthash(script) or channel.is_open():
            raise Refused("The funding is in the mempool or confirmed. Close the channel instead.")
        if peer := self._lightning.lnpeermgr.get_peer_by_pubkey(channel.node_id):
            with contextlib.suppress(GracefulDisconnect):  # raised after every error message
                peer.send_error(channel.channel_id, "The channel will not be funded.")
        if not channel.is_redeemed():
            channel.set_state(ChannelState.REDEEMED)
        self._lightning.remove_channel(channel.channel_id)
