from typing import Any

from django.http import HttpRequest
from django.urls import reverse

from sagas.models import Alarm
from txcoord.admin.panels import Panel, Row

ROWS = 6


def saga_panel(request: HttpRequest, **_: Any) -> Panel | None:
    if not request.user.has_perm("sagas.view_run"):
        return None
    alarms = Alarm.objects.filter(cleared_at=None)  # Every held run has one.
    oldest = alarms.select_related("run").order_by("id")[:ROWS]
    return Panel(
        title="Sagas that need a person",
        total=alarms.count(),
        rows=[
            Row(
                title=str(alarm.run),
                url=reverse("admin:sagas_run_change", args=[alarm.run_id]),
                text=alarm.message,
                since=alarm.created_at,
            )
            for alarm in oldest
        ],
        url=reverse("admin:sagas_alarm_changelist", query={"cleared_at__isempty": 1})
        if request.user.has_perm("sagas.view_alarm")
        else reverse("admin:sagas_run_changelist", query={"state__exact": "held"}),
        when_empty="No saga is held or has an open alarm.",
    )
