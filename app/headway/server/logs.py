"""The server's log: a JSON object on each line, or plain text for a terminal."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """What was given as `extra={"fields": ...}`, and the request that is being served."""
    fields = getattr(record, "fields", {}) | {"request_id": request_id.get()}
    return {name: value for name, value in fields.items() if value is not None}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in _fields(record).items())
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname} {record.message}{fields}"


def is_text(style: str | None) -> bool:
    return style == "text" or (style is None and sys.stderr.isatty())


def configure_logs(style: str | None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if is_text(style) else _Json())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
