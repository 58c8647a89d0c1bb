"""Pay from the request's own change: sign it again with less, or spend that output in a child."""

import reprlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from txcoord.api.options import Options
from txcoord.engine.bumping.signers import Signers
from txcoord.engine.bumping.ways.base import Built, CannotBuild, Subject, Way, Workbench, spent_by
from txcoord.engine.funding import balances
from txcoord.engine.services import Services
from txcoord.errors import InvalidInput, SignerError
from txcoord.models import Speedup
from txcoord.policy.bumping.decision import Plan
from txcoord.policy.bumping.snapshot import ChangeOutput, Resigning
from txcoord.policy.mempool import MAX_CHAIN
from txcoord.policy.states import Obstacle, Purpose
from txcoord.rawtx import Outpoint, Tx, change_child_vsize, dust_limit, resigned_vsize, spare_change
from txcoord.signing import (
    NamedSigner,
    Spend,
    UnsignedInput,
    is_validly_signed,
    sign_again,
    sign_change_child,
)


class FromChange(Way):
    purposes = (Purpose.SIGNED_AGAIN, Purpose.CHANGE_CHILD)

    def allowed(self, services: Services, tx: Tx, options: Options) -> Sequence[Purpose]:
        if options.change is None:
            return ()
        if options.signer not in services.signers:
            known = ", ".join(n for n, each in services.signers.items() if not each.is_internal)
            raise InvalidInput(
                f"There is no signer {reprlib.repr(options.signer)}. "
                + (f"Use one of {known}." if known else "Add it to SIGNERS in TXCOORD.")
            )
        spare_change(tx, options.change)
        scripts = services.optional_scripts
        if scripts and tx.outputs[options.change].script in (scripts.funding, *scripts.old_funding):
            raise InvalidInput(
                f"Output {options.change} pays the funding address, so it cannot be the change."
            )
        return (Purpose.CHANGE_CHILD,) if options.keep_txid else self.purposes

    def describe(self, subjects: Sequence[Subject], signers: Signers | None) -> None:
        by_signer: dict[str, list[Subject]] = defaultdict(list)
        for subject in subjects:
            by_signer[subject.row.options.signer or ""].append(subject)
        for name, group in by_signer.items():
            if not (signers and signers.is_resting(name)):
                with suppress(SignerError):
                    self._describe(group, name, signers)
                    continue
            for subject in group:
                subject.blocked |= dict.fromkeys(self.purposes, Obstacle.SIGNER)

    def _describe(self, group: Sequence[Subject], name: str, signers: Signers | None) -> None:
        view, children = group[0].view, {}
        if signers:
            with signers.asking(name, proves_health=False):
                children = signers.named(name).children([each.row.working_txid for each in group])
        for subject in group:
            row, tx, index = subject.row, subject.tx, subject.row.options.change or 0
            if not (tx and subject.prevouts):
                subject.blocked |= dict.fromkeys(self.purposes, Obstacle.REFUSED)
                continue
            spare = spare_change(tx, index)
            subject.facts["resigning"] = Resigning(subject.base_fee, resigned_vsize(tx), spare)
            own_children = children.get(row.working_txid, set())
            is_built_on = bool(own_children)
            if signers and not own_children and view.spenders([f"{row.working_txid}:{index}"]):
                with signers.asking(name, proves_health=False):
                    is_built_on = signers.named(name).owns(tx.outputs[index].script)
            subject.facts["has_descendant"] = is_built_on
            # A child of the wallet that is not in the mempool may spend the change.
            are_sent = own_children == view.mempool.among(own_children)
            change = are_sent and _find_change(subject, signers)
            if change:
                subject.facts["change"] = change
            else:
                subject.blocked[Purpose.CHANGE_CHILD] = Obstacle.DESCENDANT

    def build(self, bench: Workbench, plan: Plan) -> Built:
        subject = bench.subjects[plan.payers[0]]
        tx, prevouts, options = subject.tx, subject.prevouts, subject.row.options
        assert tx and prevouts and options.signer and options.change is not None
        # The signer cannot tell whether its owner ever agreed to the other outputs.
        if not (subject.base.seen or is_validly_signed(tx, prevouts)):
            detail = "Its signatures could not be verified, so the signer is not asked."
            raise CannotBuild(plan.payers, Obstacle.SIGNER, detail)
        try:
            with bench.signers.asking(options.signer):
                signer = bench.signers.named(options.signer)
                if plan.purpose == Purpose.CHANGE_CHILD:
                    return _child(subject, signer, plan)
                output = tx.outputs[options.change]
                if not signer.may_shrink(output.script):
                    raise _not_its_own(plan, signer, options.change)
                more = (subject.row.fee or 0) + plan.fee - plan.rebate - subject.base_fee
                return Built(sign_again(signer, tx, prevouts, options.change, output.amount - more))
        except UnsignedInput as error:
            raise CannotBuild(plan.payers, Obstacle.SIGNER, str(error)) from None


def _not_its_own(plan: Plan, signer: NamedSigner, index: int) -> CannotBuild:
    detail = (
        f"Output {index} does not belong to the signer {signer.name}, so no fee is taken from it."
    )
    return CannotBuild(plan.payers, Obstacle.SIGNER, detail)


def _child(subject: Subject, signer: NamedSigner, plan: Plan) -> Built:
    outpoint = Outpoint.parse(plan.root)
    parent = _transaction(subject, outpoint.txid)
    prevouts = parent and spent_by(subject.view, parent)
    if not (parent and prevouts):
        raise CannotBuild(plan.payers, Obstacle.REFUSED, f"{outpoint.txid} has left the mempool.")
    spent = parent.outputs[outpoint.vout]
    if not signer.may_shrink(spent.script):
        raise _not_its_own(plan, signer, outpoint.vout)
    child = sign_change_child(signer, parent, prevouts, outpoint.vout, plan.fee)
    return Built(child, anchors=[Spend(outpoint, spent.amount, spent.script)])


def _transaction(subject: Subject, txid: str) -> Tx | None:
    if txid == subject.base.txid:
        return subject.tx
    return subject.view.node.mempool_transactions([txid], subject.view.tip).get(txid)


def _find_change(subject: Subject, signers: Signers | None) -> ChangeOutput | None:
    """Follow the change through the wallet's later payments, to an output that is free."""
    view, name = subject.view, subject.row.options.signer or ""
    outpoint = Outpoint(subject.row.working_txid, subject.row.options.change or 0)
    for _ in range(MAX_CHAIN):
        spender = view.spenders([str(outpoint)]).get(str(outpoint))
        is_ours = spender and Speedup.objects.filter(txid=spender, purpose=Purpose.CHANGE_CHILD)
        if not spender or (is_ours and not view.spenders([f"{spender}:0"])):
            break
        later = _transaction(subject, spender)
        if not (later and signers):
            return None
        with signers.asking(name, proves_health=False):
            by_size = sorted(enumerate(later.outputs), key=lambda each: -each[1].amount)
            owned = (vout for vout, output in by_size if signers.named(name).owns(output.script))
            if (vout := next(owned, None)) is None:
                return None
        outpoint = Outpoint(spender, vout)
    parent = _transaction(subject, outpoint.txid)
    prevouts = parent and spent_by(view, parent)
    if not (parent and prevouts) or balances.claimed([str(outpoint)]):
        return None
    output, vsize = (
        parent.outputs[outpoint.vout],
        change_child_vsize(parent, prevouts, outpoint.vout),
    )
    spare = output.amount - dust_limit(output.script)
    return ChangeOutput(str(outpoint), spare, vsize) if vsize else None
