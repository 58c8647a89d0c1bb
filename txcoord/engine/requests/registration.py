"""Take in transactions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import transaction

from txcoord.api.options import Options, checked
from txcoord.engine import bulk
from txcoord.engine.requests import changes, intents, replacements
from txcoord.engine.services import Services
from txcoord.engine.transactions import gates, versions
from txcoord.errors import AlreadyRegistered, InvalidInput, WrongState
from txcoord.models import Transaction, Version, Watch
from txcoord.policy.states import UNCONFIRMED, Origin
from txcoord.rawtx import RawTransaction, Tx, parse_transaction

MAX_WITNESSES = 10
MAX_GRAPH = 1000
MAX_GRAPH_BYTES = 32_000_000


@dataclass(frozen=True, slots=True)
class Prepared:
    """A transaction that has passed every check which needs no database."""

    tx: Tx
    options: Options
    row: Transaction
    versions: list[Version]

    @property
    def is_gated(self) -> bool:
        return bool(self.options.after or self.options.after_spent or self.options.deadline_after)


def dispatch(services: Services, raw_tx: RawTransaction, given: Mapping[str, Any]) -> str:
    return _store(services, prepare(services, raw_tx, given))


def dispatch_graph(
    services: Services, members: Sequence[Mapping[str, Any]], group: str | None = None
) -> list[str]:
    if not isinstance(members, list | tuple) or not 1 <= len(members) <= MAX_GRAPH:
        raise InvalidInput(f"A graph is a list of 1 to {MAX_GRAPH:,} transactions.")
    prepared, size = [], 0
    for number, member in enumerate(members, 1):
        if not isinstance(member, Mapping) or "raw_tx" not in member:
            raise InvalidInput(f"Transaction {number} of the graph must be a dict with raw_tx.")
        try:
            given = {name: value for name, value in member.items() if name != "raw_tx"}
            if group is not None:
                if given.get("group") not in (None, group):
                    raise InvalidInput("It names another group than the graph does.")
                given["group"] = group
            prepared.append(new := prepare(services, member["raw_tx"], given))
        except InvalidInput as error:
            raise type(error)(f"Transaction {number} of the graph: {error}") from None
        size += sum(len(tx.raw) for tx in (new.tx, *new.options.ladder))
        if size > MAX_GRAPH_BYTES:
            raise InvalidInput(f"A graph may have {MAX_GRAPH_BYTES:,} bytes of transactions.")

    _check_no_shared_version(prepared)

    # The ids keep the caller's order, which breaks ties. The inserts go in an order that all
    # callers share, so two that post the same graph cannot deadlock.
    for new, id_ in zip(prepared, bulk.draw_request_ids(len(prepared)), strict=True):
        new.row.id = id_
    in_order = sorted(prepared, key=lambda n: (bool(n.options.replaces), n.is_gated, n.tx.txid))
    with transaction.atomic():
        plain = (new for new in in_order if not (new.options.replaces or new.is_gated))
        stored = bulk.insert_requests((new.row, new.versions) for new in plain)
        txids = {n.row.id: _store(services, n) for n in in_order if n.row.id not in stored}
    return [txids.get(new.row.id, new.tx.txid) for new in prepared]


def _check_no_shared_version(prepared: Sequence[Prepared]) -> None:
    owners: dict[str, tuple[int, str]] = {}
    for number, new in enumerate(prepared, 1):
        for version in () if new.options.replaces else new.versions:
            first, txid = owners.setdefault(version.txid, (number, new.tx.txid))
            if txid != new.tx.txid:
                raise AlreadyRegistered(
                    f"Transactions {first} and {number} of the graph both have {version.txid} "
                    "as a version. Give it to only one of them."
                )


def prepare(services: Services, raw_tx: RawTransaction, given: Mapping[str, Any]) -> Prepared:
    tx, options = parse_transaction(raw_tx), checked(Options, given)
    for name in ("after", "deadline_after"):
        if tx.txid in (getattr(options, name) or ()):
            raise InvalidInput(f"{name} names the transaction itself, which it cannot follow.")
    intents.check_deadline(tx.txid, options.deadline)
    row = Transaction(txid=tx.txid, current_txid=tx.txid, vsize=tx.vsize, registered=[])
    row.account = services.account
    intents.set_base(row, tx)
    intents.set_options(services, row, tx, options)
    is_secret = options.not_after is not None
    first = versions.new_version(tx, Origin.CALLER, 0, sealed=is_secret)
    return Prepared(tx, options, row, [first, *intents.rungs(tx, options)])


def _store(services: Services, new: Prepared) -> str:
    if new.options.replaces:
        return replacements.join(services, new.tx, new.options)
    request = [(new.row, new.versions)]
    if not new.is_gated:
        return new.tx.txid if bulk.insert_requests(request) else _repeat(new)
    with transaction.atomic():
        if ids := bulk.insert_requests(request):
            Watch.objects.bulk_create(gates.watches(ids.pop(), new.tx.txid, new.options))
            return new.tx.txid
        return _repeat(new)


def _repeat(new: Prepared) -> str:
    """A txid is known, so this is a retry, or the same transaction with another witness."""
    tx = new.tx
    known = versions.owners(each.txid for each in new.versions)
    if not known:
        raise WrongState(f"{tx.txid} was evicted at this very moment. Dispatch it again.")
    if any(row.account != new.row.account for row in known.values()):
        raise AlreadyRegistered(f"{tx.txid} or a replacement of it belongs to another account.")
    if (row := known.get(tx.txid)) is None:
        txid, other = known.popitem()
        raise AlreadyRegistered(f"The replacement {txid} is already registered, as {other.txid}.")
    version = row.versions.get(txid=tx.txid)
    asked, stored = new.options.summary(), row.registered[-1]
    if asked not in row.registered:
        names = sorted(n for n in {*asked, *stored} if asked.get(n) != stored.get(n))
        known_as = "" if row.txid == tx.txid else f" as a version of {row.txid},"
        raise AlreadyRegistered(
            f"{tx.txid} is already registered{known_as} with another {' and '.join(names)}. "
            "Use amend to change a deadline, a budget or an anchor."
        )
    if tx.raw not in versions.open_raws(version) and row.state in UNCONFIRMED:
        _add_witness(row.txid, tx)
    return row.txid


@transaction.atomic
def _add_witness(txid: str, tx: Tx) -> None:
    row = changes.locked(txid)
    version = row.versions.select_for_update(no_key=True).get(txid=tx.txid)
    raws = versions.open_raws(version)
    if tx.raw in raws:
        return
    if len(raws) >= MAX_WITNESSES:
        raise InvalidInput(f"{tx.txid} already has {MAX_WITNESSES} witnesses, which is the limit.")
    versions.store(version, [tx.raw, *raws], sealed=version.sealed)
    version.save(update_fields=["witnesses"])
    changes.revise(row, "witnesses")
