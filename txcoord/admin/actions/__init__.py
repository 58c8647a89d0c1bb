"""What an operator can do. Each action is a thin door onto the coordinator."""

from txcoord.admin.actions.base import Action, Button, audit, buttons
from txcoord.admin.actions.consumers import Redeliver, RemoveConsumer
from txcoord.admin.actions.funding import AddFunding, CancelWithdrawal, Pause, Resume, Withdraw
from txcoord.admin.actions.submit import Submit
from txcoord.admin.actions.transactions import Abandon, Amend, Bump, Cancel
from txcoord.admin.actions.view import action_view

__all__ = [
    "Abandon",
    "Action",
    "AddFunding",
    "Amend",
    "Bump",
    "Button",
    "Cancel",
    "CancelWithdrawal",
    "Pause",
    "Redeliver",
    "RemoveConsumer",
    "Resume",
    "Submit",
    "Withdraw",
    "action_view",
    "audit",
    "buttons",
]
