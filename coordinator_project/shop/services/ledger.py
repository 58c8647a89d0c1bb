"""What the services share: one row for each idempotency key, and an event for each change."""

from dataclasses import dataclass

from coordinator_project.shop.models import Entry
from coordinator_project.shop.order import Order
from sagas.outbox import change_and_publish


@dataclass(frozen=True)
class Ledger:
    service: str  # also its database alias
    model: type[Entry]

    def enter(self, order: Order, key: str, state: str, **columns: object) -> bool:
        """Record the answer to a key, unless it has one. Tells whether this call made it."""
        row = {"key": key, "order_id": order.id, "state": state, **columns}
        marks = ", ".join(["%s"] * len(row))
        return self._change(
            order,
            state,
            f"INSERT INTO {self.model._meta.db_table} ({', '.join(row)}) VALUES ({marks})"
            " ON CONFLICT (key) DO NOTHING",
            list(row.values()),
        )

    def move(self, order: Order, key: str, old: str, new: str) -> bool:
        """Change a key's state if it is `old`. Tells whether this call changed it."""
        return self._change(
            order,
            new,
            f"UPDATE {self.model._meta.db_table} SET state = %s WHERE key = %s AND state = %s",
            [new, key, old],
        )

    def undo(self, order: Order, key: str, done: str, undone: str, **columns: object) -> bool:
        """Take back an effect, or bar it if it has not come. Tells whether one was taken back."""
        # The insert goes first: it waits for a call with this key that is about to commit.
        return not self.enter(order, key, "void", **columns) and self.move(order, key, done, undone)

    def state(self, key: str) -> str | None:
        entries = self.model._default_manager.filter(key=key)
        return entries.values_list("state", flat=True).first()

    def _change(self, order: Order, state: str, sql: str, values: list[object]) -> bool:
        topic, payload = f"{self.service}.{state}", order.model_dump()
        return change_and_publish(sql, values, topic, order.key, payload, using=self.service)
