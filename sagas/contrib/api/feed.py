"""Saga alarms as events to push."""

from sagas.models import Alarm
from txcoord.models import Subscriber
from txcoord.push.feeds import Event

FEED = "saga_alarms"


class Alarms:
    """Alarm ids are drawn in commit order, so the last id delivered is a safe cursor."""

    def oldest(self, subscriber: Subscriber) -> Event | None:
        alarm = (
            Alarm.objects.filter(id__gt=subscriber.cursors.get(FEED, 0))
            .exclude(cleared_at__lt=subscriber.created_at)  # over before it subscribed
            .select_related("run")
            .order_by("id")
            .first()
        )
        if alarm is None:
            return None
        data = {
            "id": alarm.pk,
            "kind": alarm.kind,
            "saga": alarm.run.saga,
            "run_id": alarm.run.run_id,
            "step": alarm.step,
            "message": alarm.message,
            "cleared": alarm.cleared_at is not None,
        }
        return Event(FEED, alarm.pk, f"saga_alarm.{alarm.kind}", alarm.created_at, data)

    def acknowledge(self, subscriber: Subscriber, id: int) -> None:
        subscriber.cursors[FEED] = max(id, subscriber.cursors.get(FEED, 0))
