"""The terms that submitting and amending both ask for and show."""

from django import forms

from txcoord.admin.actions.base import Action
from txcoord.admin.actions.fields import WholeNumber
from txcoord.admin.display import number, sats


class TermsForm(forms.Form):
    deadline = WholeNumber("Deadline", "Confirm at or before this height. Empty: no deadline.")
    budget = WholeNumber("Budget", "The most extra satoshis to spend. Empty: the default budget.")
    anchor = WholeNumber("Anchor", "The output that a speedup may spend, counted from 0.")
    since = WholeNumber("Since", "It, or a rival, may have been mined from this height on.")


def show_anchor(anchor: int | None) -> str:
    return "None named" if anchor is None else f"Output {anchor}"


class Termed(Action):
    def show_deadline(self, deadline: int | None) -> str:
        height = self.coordinator.height()
        if deadline is None or height is None:
            return "None" if deadline is None else number(deadline)
        left = deadline - height
        return f"{deadline:,} ({f'{left:,} from the tip' if left > 0 else 'already passed'})"

    def show_budget(self, budget: int | None) -> str:
        default = self.coordinator.settings.default_budget
        return f"{sats(default)} (the default)" if budget is None else sats(budget)
