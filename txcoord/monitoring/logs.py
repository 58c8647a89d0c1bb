"""Log records as JSON, one a line."""

import json
import logging
from datetime import UTC, datetime

# Only these extras are written. Others hold what must not leak: Celery's has a task's arguments.
FIELDS = ("txid", "consumer", "saga", "saga_id", "saga_step")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
            **{name: value for name in FIELDS if (value := getattr(record, name, None))},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)
