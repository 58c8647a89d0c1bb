"""Which table lives in which database."""

from django.db.models import Model

HOMES = {
    "item": "stock",
    "reservation": "stock",
    "charge": "payment",
    "booking": "delivery",
    "text": "sms",
}
SERVICES = tuple(dict.fromkeys(HOMES.values()))


class ServiceRouter:
    """A service's database holds its own tables, an outbox and an inbox, and nothing else."""

    def db_for_read(self, model: type[Model], **hints: object) -> str | None:
        return HOMES.get(model.__name__.lower()) if model._meta.app_label == "shop" else None

    db_for_write = db_for_read

    def allow_migrate(
        self, db: str, app_label: str, model_name: str | None = None, **hints: object
    ) -> bool:
        if app_label == "sagas" and model_name in ("event", "delivery", "receipt"):
            return True
        return db == (HOMES.get(model_name or "", "default") if app_label == "shop" else "default")
