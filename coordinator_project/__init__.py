"""A ready Django project around both apps: settings, Celery app, local stack and demos."""

from coordinator_project.celery import app as celery_app

__all__ = ["celery_app"]
