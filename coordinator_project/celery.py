"""The Celery app: `celery -A coordinator_project worker` and `… beat`."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "coordinator_project.settings")

app = Celery("coordinator_project")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # a web server's threads would otherwise publish through a blank app
app.autodiscover_tasks()
