"""Actions on the application's transactions."""

import json
from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile

from txcoord.admin.actions.base import Action, Declined, Facts, Values
from txcoord.admin.actions.fields import JsonText, WholeNumber
from txcoord.admin.display import brief, number, page_of, rate, sats
from txcoord.errors import InvalidTransaction, NodeError
from txcoord.models import ChainState, Transaction
from txcoord.policy.vocabulary import UNCONFIRMED, State
from txcoord.rawtx import parse_transaction

MAX_FILE_BYTES = 1_000_000


class TermsForm(forms.Form):
    deadline = WholeNumber("Deadline", "Confirm at or before this height. Empty: no deadline.")
    budget = WholeNumber("Budget", "The most extra satoshis to spend. Empty: the default budget.")
    anchor = WholeNumber("Anchor", "The output that a speedup may spend, counted from 0.")
    since = WholeNumber("Since", "It, or a rival, may have been mined from this height on.")


class SubmitForm(TermsForm):
    raw_tx = forms.CharField(
        label="Transaction",
        help_text="Signed, as hex or a finalized PSBT.",
        required=False,
        widget=forms.Textarea(attrs={"rows": 4, "spellcheck": "false", "autocomplete": "off"}),
    )
    file = forms.FileField(label="Or a file", required=False)
    not_before = WholeNumber("Not before", "Hold it until this height.")
    not_after = WholeNumber("Not after", "Never send it for the first time after this height.")
    confirmations = WholeNumber("Depth", "Also notify at this many confirmations.")
    context = JsonText("Context", "JSON that comes back in each notification.")
    after = JsonText("After", 'Hold it until these have these depths: {"<txid>": 3}.')
    after_spent = forms.CharField(
        label="After spent",
        help_text="Hold it until these outputs are spent: one txid:vout a line.",
        required=False,
        widget=JsonText.widget,
    )
    anchor_fields = JsonText("Anchor fields", "JSON that says how to spend a script anchor.")
    give_up_anchor = forms.BooleanField(
        label="Give up an anchor above MAX_ANCHOR to the funding", required=False
    )
    field_order = ["raw_tx", "file", "anchor"]

    def clean_after_spent(self) -> list[str] | None:
        return self.cleaned_data["after_spent"].replace(",", " ").split() or None

    def clean_give_up_anchor(self) -> bool | None:
        return self.cleaned_data["give_up_anchor"] or None

    def clean(self) -> Values:
        values = self.cleaned_data
        text, file = values.pop("raw_tx", ""), values.pop("file", None)
        if self.data.get("not_after"):  # Its bytes are secret until sent, so no page repeats them.
            self.data = {name: self.data[name] for name in self.data if name != "raw_tx"}
        if self.has_error("raw_tx") or self.has_error("file"):
            return values
        if bool(text) == bool(file):
            raise forms.ValidationError("Paste the transaction or choose a file, but not both.")
        try:
            values["raw_tx"] = parse_transaction(text or _read(file)).raw.hex()
        except InvalidTransaction as error:
            raise forms.ValidationError(str(error)) from None
        return {name: value for name, value in values.items() if value is not None}


def _read(file: UploadedFile) -> bytes:
    if (file.size or 0) > MAX_FILE_BYTES:
        raise forms.ValidationError(
            f"The file has {file.size:,} bytes, where the limit is {MAX_FILE_BYTES:,}."
        )
    return bytes(file.read())


def _show_anchor(anchor: int | None) -> str:
    return "None named" if anchor is None else f"Output {anchor}"


class _Termed(Action):
    def show_deadline(self, deadline: int | None) -> str:
        height = self.coordinator.height()
        if deadline is None or height is None:
            return "None" if deadline is None else number(deadline)
        left = deadline - height
        return f"{deadline:,} ({f'{left:,} from the tip' if left > 0 else 'already passed'})"

    def show_budget(self, budget: int | None) -> str:
        default = self.coordinator.settings.default_budget
        return f"{sats(default)} (the default)" if budget is None else sats(budget)


class Submit(_Termed):
    name = "submit"
    title = "Submit a transaction"
    permission = "submit_transaction"
    form = SubmitForm
    intro = "You see the node's verdict and the extra fee before anything is sent."
    warning = "Once it is sent, it cannot be called back. Speedups may spend up to its budget."

    def background(self) -> Facts:
        return [("Chain height", number(self.coordinator.height()))]

    def facts(self, values: Values) -> Facts:
        facts = [
            ("Transaction", self.subject(values)),
            ("Anchor", self._anchor(values)),
            ("Deadline", self.show_deadline(values.get("deadline"))),
            ("Budget", self.show_budget(values.get("budget"))),
        ]
        for name, field in SubmitForm.base_fields.items():
            if name in values.keys() - {"raw_tx", "anchor", "give_up_anchor", "deadline", "budget"}:
                show = brief if name in ("context", "anchor_fields") else json.dumps
                facts.append((str(field.label), show(values[name])))
        try:
            trial = self.coordinator.dry_run(**values)
        except NodeError as error:
            return [*facts, ("Verdict", f"None, and it will wait for the node. {error}")]
        return [
            *facts,
            ("Its own fee", f"{sats(trial.fee)} at {rate(trial.rate)}"),
            ("Expected extra fee", sats(trial.expected_cost)),
            ("Extra fee for the next block", sats(trial.next_block_cost)),
            ("Verdict", f"{trial.explanation} {trial.detail}"),
        ]

    def _anchor(self, values: Values) -> str:
        if "anchor" not in values:
            return _show_anchor(None)
        amount = parse_transaction(values["raw_tx"]).outputs[values["anchor"]].amount
        return f"{_show_anchor(values['anchor'])}, whose {sats(amount)} may go to the funding"

    def subject(self, values: Values) -> str:
        return parse_transaction(values["raw_tx"]).txid

    def audited(self, values: Values) -> Values:
        return {name: values[name] for name in values.keys() - {"raw_tx", "anchor_fields"}}

    def next_url(self, values: Values) -> str:
        return page_of("transaction", self.subject(values)) if values else super().next_url(values)

    def perform(self, values: Values) -> str:
        self.coordinator.dispatch(**values)
        return "The transaction is registered."


class _OnTransaction(_Termed):
    model = Transaction
    record: Transaction

    @classmethod
    def suits(cls, record: Transaction) -> bool:
        return record.state in UNCONFIRMED and not record.abandoned

    def background(self) -> Facts:
        status = self.coordinator.status(self.record.txid)
        return [
            ("Transaction", status.txid),
            ("Now", status.explanation),
            ("Deadline", self.show_deadline(self.record.deadline)),
            ("Budget", self.show_budget(self.record.budget)),
            ("Already offered", sats(status.offered)),
        ]


class Bump(_OnTransaction):
    name = "bump"
    title = "Bump now"
    permission = "bump_transaction"
    warning = "This pays for the next block, within its budget and the limits on rate and spending."

    @classmethod
    def suits(cls, record: Transaction) -> bool:
        return super().suits(record) and record.anchor is not None

    def facts(self, values: Values) -> Facts:
        return [*self.background(), ("Market rate", rate(ChainState.current().market_rate))]

    def perform(self, values: Values) -> str:
        self.coordinator.bump(self.record.txid)
        return "The next pass will pay for the next block."


class AmendForm(TermsForm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # So that a field left alone does not undo what the application has changed meanwhile.
        for field in self.fields.values():
            field.show_hidden_initial = True

    def clean(self) -> Values:
        changes = {
            name: value
            for name, value in self.cleaned_data.items()
            if name in self.changed_data and value != self.initial.get(name)
        }
        if not changes and not self.errors:
            raise forms.ValidationError("Nothing was changed: edit a value first.")
        return changes


class Amend(_OnTransaction):
    name = "amend"
    title = "Change deadline or budget"
    permission = "amend_transaction"
    form = AmendForm
    warning = "A nearer deadline or a larger budget may cause a higher fee at once."

    def initial(self) -> Values:
        return {name: getattr(self.record, name) for name in ("deadline", "budget", "anchor")}

    def facts(self, values: Values) -> Facts:
        return [("Transaction", self.record.txid), *self._changes(values)]

    def perform(self, values: Values) -> str:
        self.coordinator.amend(self.record.txid, **values)
        return " ".join(f"{label}: {change}." for label, change in self._changes(values))

    def _changes(self, values: Values) -> Facts:
        shows = {
            "deadline": self.show_deadline,
            "budget": self.show_budget,
            "anchor": _show_anchor,
            "since": number,
        }
        return [
            (name.capitalize(), f"{show(getattr(self.record, name))} → {show(values[name])}")
            for name, show in shows.items()
            if name in values
        ]


class Cancel(_OnTransaction):
    name = "cancel"
    title = "Cancel"
    permission = "cancel_transaction"
    warning = "It will fail for good and never be sent. This works only before its first send."

    @classmethod
    def suits(cls, record: Transaction) -> bool:
        return record.state == State.TO_DISPATCH and not record.attempted

    def perform(self, values: Values) -> str:
        if not self.coordinator.cancel(self.record.txid):
            raise Declined("It was not cancelled: it has been sent, and may still be mined.")
        return "The transaction is cancelled."


class Abandon(_OnTransaction):
    name = "abandon"
    title = "Abandon"
    permission = "abandon_transaction"
    warning = "It will no longer be sent or sped up. It may still be mined, and is still watched."

    def perform(self, values: Values) -> str:
        self.coordinator.abandon(self.record.txid)
        return "The transaction is abandoned."
