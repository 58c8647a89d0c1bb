"""A user's own Celery app, which shares only the broker with txcoord."""

import os
from pathlib import Path

from celery import Celery

from tests.pages import blocks

app = Celery("billing")
app.conf.task_default_queue = "billing"
exec(blocks("how-to/push.md", "python")[1], page := {"__name__": "billing"})


@app.task(name="billing.record")
def record(event):
    """Fails the first time."""
    app.tasks["billing.on_event"](event)
    journal = Path(os.environ["JOURNAL"])
    first = not journal.exists()
    with journal.open("a") as file:
        print(event["data"]["txid"], file=file)
    if first:
        raise RuntimeError("Not yet")
