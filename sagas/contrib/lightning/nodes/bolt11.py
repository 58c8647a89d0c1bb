"""Reads the fields of a BOLT 11 invoice that a saga decides on. The paying node reads the rest."""

import re
from dataclasses import dataclass

from bitcoin import segwit_addr as bech32
from coincurve import PublicKey

from sagas.contrib.lightning.nodes.errors import InvalidInvoice, NodeRefused

MAX_LENGTH = 7089  # what one QR code holds; LND has the same limit
CURRENCIES = {
    "mainnet": "bc",
    "testnet": "tb",
    "testnet4": "tb",
    "signet": "tbs",
    "regtest": "bcrt",
}

_SHAPE = re.compile(
    r"(?P<prefix>ln(?P<currency>bcrt|bc|tbs|tb)(?:(?P<number>[1-9][0-9]{0,19})(?P<unit>[munp]?))?)"
    rf"1(?P<data>[{bech32.CHARSET}]{{117,}})"
)
_PICO_BTC = {"": 10**12, "m": 10**9, "u": 10**6, "n": 10**3, "p": 1}
_TIMESTAMP_WORDS, _SIGNATURE_WORDS, _CHECKSUM_WORDS = 7, 104, 6
_FIXED_WORDS = {"p": 52, "n": 53}


@dataclass(frozen=True)
class DecodedInvoice:
    bolt11: str  # in lower case, with no prefix or spaces
    currency: str
    payment_hash: str
    payee: str
    amount_msat: int | None
    expires_at: int  # Unix time
    min_final_cltv: int

    def is_for(self, network: str) -> bool:
        return CURRENCIES.get(network) == self.currency

    def amount_to_pay(self, given_msat: int | None) -> int:
        """The invoice's amount or, if it has none, the given one."""
        amount = self.amount_msat or given_msat
        if amount is None or amount <= 0:
            raise NodeRefused("The invoice has no amount. Give one above zero.")
        if given_msat not in (None, amount):
            raise NodeRefused(f"The invoice is for {amount} msat, not {given_msat}.")
        return amount


def decode_invoice(text: str) -> DecodedInvoice:
    """Check an invoice's checksum and signature, and read it. Case and `lightning:` are ignored."""
    bolt11 = "".join(text.lstrip("\ufeff").split(None, MAX_LENGTH)).lower()
    bolt11 = bolt11.removeprefix("lightning:").removeprefix("//")
    if len(bolt11) > MAX_LENGTH:
        raise InvalidInvoice(f"The invoice has {len(bolt11)} characters; the most is {MAX_LENGTH}.")
    shape = _SHAPE.fullmatch(bolt11)
    if not shape:
        # Only the start is quoted: what was pasted here by mistake may be a secret.
        raise InvalidInvoice(
            f"The text that starts with {bolt11[:6]!r} is not a whole BOLT 11 invoice. One starts "
            "with lnbc, lntb or lnbcrt; offers, LNURLs and Lightning addresses cannot be paid."
        )
    words = [bech32.CHARSET.index(character) for character in shape["data"]]
    if not bech32.bech32_verify_checksum(shape["prefix"], words):
        raise InvalidInvoice("The invoice's checksum is wrong. Copy all of it again.")
    words = words[:-_CHECKSUM_WORDS]
    signed, signature = words[:-_SIGNATURE_WORDS], words[-_SIGNATURE_WORDS:]
    fields = _fields(signed[_TIMESTAMP_WORDS:])
    if "p" not in fields:
        raise InvalidInvoice("The invoice has no payment hash. Ask the payee for another.")
    lifetime = _number(fields["x"]) if "x" in fields else 3600
    return DecodedInvoice(
        bolt11=bolt11,
        currency=shape["currency"],
        payment_hash=_bytes(fields["p"])[:32].hex(),
        payee=_signer(shape["prefix"].encode() + _bytes(signed), signature, fields.get("n")),
        amount_msat=_amount_msat(shape["number"], shape["unit"]) if shape["number"] else None,
        expires_at=_number(signed[:_TIMESTAMP_WORDS]) + lifetime,
        min_final_cltv=_number(fields["c"]) if "c" in fields else 18,
    )


def _fields(words: list[int]) -> dict[str, list[int]]:
    fields: dict[str, list[int]] = {}
    while words:
        tag, length = bech32.CHARSET[words[0]], _number(words[1:3])
        if len(words) < 3 + length:
            raise InvalidInvoice(f"The invoice's field {tag!r} is cut short. Ask for another.")
        value, words = words[3 : 3 + length], words[3 + length :]
        if tag not in "pnxc" or _FIXED_WORDS.get(tag, length) != length:
            continue
        # Nodes differ on which of two counts, so we could track one hash and pay another.
        if tag in fields:
            raise InvalidInvoice(f"The invoice has the field {tag!r} twice. Ask for another.")
        fields[tag] = value
    return fields


def _amount_msat(number: str, unit: str) -> int:
    msat, rest = divmod(int(number) * _PICO_BTC[unit], 10)
    if rest or msat > 21_000_000 * 10**11:
        raise InvalidInvoice(f"The invoice's amount, {number}{unit}, cannot be paid.")
    return msat


def _signer(message: bytes, signature: list[int], stated: list[int] | None) -> str:
    try:
        signer = PublicKey.from_signature_and_message(_bytes(signature), message).format()
    except ValueError:
        raise InvalidInvoice("The invoice's signature is invalid. Ask for another.") from None
    if stated is not None and _bytes(stated)[:33] != signer:
        raise InvalidInvoice("The invoice is not signed by its payee. Ask for another.")
    return signer.hex()


def _number(words: list[int]) -> int:
    return sum(word << 5 * place for place, word in enumerate(reversed(words)))


def _bytes(words: list[int]) -> bytes:
    return bytes(bech32.convertbits(words, 5, 8))
