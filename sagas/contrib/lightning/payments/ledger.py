"""The application's balances. The setting `LIGHTNING_LEDGER` names a class of its own."""

from typing import Protocol

from django.conf import settings
from django.db.models import F
from django.utils.module_loading import import_string

from sagas import Refused
from sagas.contrib.lightning.models import Account


class Ledger(Protocol):
    """Each call commits with its step, exactly once, so it may write only the default database."""

    def reserve(self, account: str, msat: int, *, key: str) -> None:
        """Set `msat` aside for the payment `key`, or raise `Refused`."""

    def settle(self, account: str, reserved_msat: int, spent_msat: int, *, key: str) -> None:
        """Book what was spent and give the rest back. Nothing is spent if the payment failed."""


class AccountLedger:
    def reserve(self, account: str, msat: int, *, key: str) -> None:
        row = Account.objects.select_for_update().filter(name=account).first()
        if row is None:
            raise Refused(f"There is no account {account!r}. Create it.", code="unknown_account")
        if row.available_msat < msat:
            raise Refused(
                f"Account {account!r} has {row.available_msat:,} msat, and the amount with its "
                f"fee limit is {msat:,}. Credit it, or lower the limit.",
                code="balance_too_low",
            )
        row.available_msat -= msat
        row.reserved_msat += msat
        row.save()

    def settle(self, account: str, reserved_msat: int, spent_msat: int, *, key: str) -> None:
        changed = Account.objects.filter(name=account).update(
            available_msat=F("available_msat") + reserved_msat - spent_msat,
            reserved_msat=F("reserved_msat") - reserved_msat,
        )
        if not changed:
            raise LookupError(f"Account {account!r} went away during payment {key}. Restore it.")


def get_ledger() -> Ledger:
    path = getattr(settings, "LIGHTNING_LEDGER", None)
    ledger: Ledger = import_string(path)() if path else AccountLedger()
    return ledger
