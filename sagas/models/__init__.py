from sagas.models.outbox import Delivery, Event, Receipt
from sagas.models.records import Alarm, Attempt, AuditEntry, Signal
from sagas.models.run import Run

__all__ = ["Alarm", "Attempt", "AuditEntry", "Delivery", "Event", "Receipt", "Run", "Signal"]
