from django.apps import AppConfig
from django.core import checks


class LightningConfig(AppConfig):
    name = "sagas.contrib.lightning"
    label = "sagas_lightning"
    verbose_name = "Lightning"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from sagas.contrib.lightning.nodes.registry import check_nodes
        from sagas.contrib.lightning.swaps.conf import check_terms

        checks.register(check_nodes)
        checks.register(check_terms)
