"""Opens a Lightning channel, with its funding in the coordinator's care."""

from sagas.contrib.lightning.channels.saga import channel_open
from sagas.contrib.lightning.channels.terms import ChannelOpen, ChannelStatus

__all__ = ["ChannelOpen", "ChannelStatus", "channel_open"]
