from sagas import Saga, Step
from sagas.contrib.lightning.channels import forward, undo
from sagas.contrib.lightning.channels.terms import ChannelOpen, ChannelStatus
from sagas.contrib.lightning.nodes import Capability, Unsupported, get_node, require
from sagas.contrib.lightning.pacing import NODE_TIMEOUT, persistent_step


def _check_node(request: ChannelOpen) -> None:
    try:
        require(get_node(request.node), Capability.CHANNEL_FUNDING, Capability.WALLET)
    except Unsupported as error:
        raise ValueError(str(error)) from None


# Until `fund`, nothing can reach the chain, so even an unknown outcome is safe to undo.
channel_open = Saga(
    "channel_open",
    input=ChannelOpen,
    validate=_check_node,
    output=lambda results: results["exchange"],
    steps=[
        Step(
            "prepare",
            forward.prepare,
            compensate=undo.tell_peer,
            blocks_late_effect=True,
            timeout=NODE_TIMEOUT,
            label=ChannelStatus.NEGOTIATING,
        ),
        Step(
            "negotiate",
            forward.negotiate,
            nothing_to_undo="The undo of prepare ends the negotiation, however far it got",
            blocks_late_effect=True,
            timeout=NODE_TIMEOUT,
        ),
        Step(
            "secure",
            forward.secure,
            nothing_to_undo="The undo of prepare forgets the channel",
            blocks_late_effect=True,
            timeout=NODE_TIMEOUT,
            label=ChannelStatus.FUNDING_PENDING,
        ),
        Step(
            "fund",
            forward.fund,
            compensate=undo.take_funds_back,
            blocks_late_effect=True,
            timeout=NODE_TIMEOUT,
        ),
        persistent_step(
            "confirm",
            forward.confirm,
            nothing_to_undo="It only waits",
            label=ChannelStatus.AWAITING_CONFIRMATION,
        ),
        persistent_step(
            "exchange",
            forward.exchange,
            nothing_to_undo="The undo of fund closes the channel",
            recovery="forward",
            label=ChannelStatus.EXCHANGE_LOCKED,
        ),
    ],
)
