"""A transaction with `not_after` may carry a secret, so it is stored encrypted until public."""

import base64
from collections.abc import Sequence

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.crypto import salted_hmac

from txcoord.errors import InvalidSettings
from txcoord.models import Transaction
from txcoord.rawtx import Tx, decode

SALT = "txcoord.sealed-transaction"


def seal(secret: bytes) -> str:
    return _cipher().encrypt(secret).decode()


def unseal(sealed: str) -> bytes:
    try:
        return _cipher().decrypt(sealed)
    except InvalidToken:
        raise InvalidSettings(
            "A secret was encrypted under another SECRET_KEY: add that to SECRET_KEY_FALLBACKS."
        ) from None


def store_versions(row: Transaction, raws: Sequence[bytes], *, sealed: bool) -> None:
    row.sealed = sealed
    row.versions = [seal(raw) if sealed else raw.hex() for raw in raws]


def open_raws(row: Transaction) -> list[bytes]:
    """Empty if they were sealed under a SECRET_KEY that this process does not have."""
    if not row.sealed:
        return [bytes.fromhex(version) for version in row.versions]
    try:
        return [unseal(version) for version in row.versions]
    except InvalidSettings:
        return []


def open_versions(row: Transaction) -> list[Tx]:
    return [decode(raw) for raw in open_raws(row)]


def _cipher() -> MultiFernet:
    try:
        secrets = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    except ImproperlyConfigured:
        raise InvalidSettings("Django's SECRET_KEY is needed to encrypt this.") from None
    keys = (salted_hmac(SALT, "", secret, algorithm="sha256").digest() for secret in secrets)
    return MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in keys])
