"""The Celery app: `celery -A coordinator_project worker` and `… beat`."""

import gc
import os

from celery import Celery
from celery.signals import worker_init

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "coordinator_project.settings")

app = Celery("coordinator_project")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # a web server's threads would otherwise publish through a blank app
app.autodiscover_tasks()


@worker_init.connect
def _freeze_imports(**_: object) -> None:
    """A block makes enough objects for a full collection, which would walk every module."""
    gc.freeze()
