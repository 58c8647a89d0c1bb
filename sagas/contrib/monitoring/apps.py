from django.apps import AppConfig, apps


class SagaMonitoringConfig(AppConfig):
    name = "sagas.contrib.monitoring"
    label = "sagas_monitoring"

    def ready(self) -> None:
        from sagas.contrib.monitoring.metrics import saga_metrics
        from txcoord.monitoring.signals import collecting_metrics

        collecting_metrics.connect(saga_metrics)
        if apps.is_installed("django.contrib.admin"):
            from sagas.contrib.monitoring.panel import saga_panel
            from txcoord.admin.panels import collecting_panels

            collecting_panels.connect(saga_panel)
