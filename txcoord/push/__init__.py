"""Ordered, at-least-once delivery of events to webhooks and Celery tasks."""
