import time

from celery import shared_task


@shared_task(name="tests.assumptions.slow")
def slow():
    time.sleep(0.5)
