from django.apps import AppConfig
from django.core import checks


class TxcoordConfig(AppConfig):
    name = "txcoord"
    verbose_name = "Coordinator"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from txcoord.checks import check_database, check_network, check_settings

        checks.register(check_settings)
        checks.register(check_database)
        checks.register(check_network, checks.Tags.database)
