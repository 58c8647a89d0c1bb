from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules

from sagas import conf


class SagasConfig(AppConfig):
    name = "sagas"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        for part in ("checks", "plan_checks", "outbox.undelivered"):
            import_module(f"sagas.{part}")
        autodiscover_modules("sagas")
        for module in conf.get().modules:
            import_module(module)
