"""The transactions that the coordinator builds and pays for."""

from functools import cached_property

from django.db import models
from django.db.models import Q
from django.utils import timezone

from txcoord.models.fields import choices, one_of
from txcoord.policy.states import Purpose, SpeedupState
from txcoord.rawtx import txid_of


class Speedup(models.Model):
    """A transaction that the coordinator has priced: a child, a dearer version of a request, or a
    split, merge or withdrawal. One that is replaced is kept, since it can still be mined."""

    txid = models.CharField(max_length=64, unique=True, db_collation="C")
    raw = models.BinaryField(help_text="Empty for a version, which has its own row.")
    purpose = models.CharField(max_length=16, choices=choices(Purpose))
    state = models.CharField(
        max_length=16, choices=choices(SpeedupState), default=SpeedupState.TO_DISPATCH.value
    )
    attempted = models.BooleanField(default=False)
    one_parent_one_child = models.BooleanField(default=False)
    root = models.CharField(max_length=75, help_text="Those with the same root exclude each other.")
    vsize = models.PositiveIntegerField()
    fee = models.PositiveBigIntegerField(help_text="Of a version: beyond the first one's fee.")
    rate = models.PositiveBigIntegerField(help_text="sat/kvB, with all that it lifts.")
    market_rate = models.PositiveBigIntegerField(help_text="sat/kvB, when it was built.")
    # Lists of [outpoint, amount]: the coins in, the anchors in, the change out.
    funding = models.JSONField()
    anchors = models.JSONField(default=list)
    change = models.JSONField()
    inputs = models.JSONField(default=list, help_text="The outpoints that a version inherits.")
    replaces = models.JSONField(default=list)
    withdrawal = models.ForeignKey(
        "Withdrawal", null=True, on_delete=models.PROTECT, related_name="versions"
    )
    built_height = models.PositiveIntegerField()
    height = models.PositiveIntegerField(null=True)
    settled_height = models.PositiveIntegerField(null=True)
    detail = models.TextField(default="", help_text="For the operator; it decides nothing.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="txcoord_speedup_state", condition=one_of("state", *SpeedupState)
            ),
            models.CheckConstraint(
                name="txcoord_speedup_mined_has_height",
                condition=one_of("state", SpeedupState.CONFIRMED, SpeedupState.FINALIZED)
                ^ Q(height__isnull=True),
            ),
        ]
        indexes = [
            models.Index(name="txcoord_speedup_by_state", fields=["state", "settled_height"])
        ]

    def __str__(self) -> str:
        return self.txid

    @cached_property
    def amounts(self) -> dict[str, int]:
        """The part of its fee that each transaction bears, by txid."""
        return {share.txid: share.amount for share in self.shares.all()}

    @property
    def spends(self) -> list[str]:
        return [*(outpoint for outpoint, _ in (*self.funding, *self.anchors)), *self.inputs]

    @property
    def parent_txids(self) -> list[str]:
        return [txid_of(outpoint) for outpoint, _ in self.anchors]


class Share(models.Model):
    """The part of a speedup's fee that one transaction bears. Each that it serves has one."""

    speedup = models.ForeignKey(Speedup, on_delete=models.CASCADE, related_name="shares")
    txid = models.CharField(max_length=64, db_collation="C")
    amount = models.PositiveBigIntegerField()
    bumps = models.PositiveIntegerField(default=0, help_text="The caller's bump that it serves.")

    class Meta:
        constraints = [
            models.UniqueConstraint(name="txcoord_share_once", fields=["txid", "speedup"])
        ]

    def __str__(self) -> str:
        return f"{self.amount} sat for {self.txid}"
