"""Tell an MLflow outage from a permanent error, and describe either without credentials."""

from __future__ import annotations

import os
import re

from structclip.credentials import redact_message

_TRANSIENT_MESSAGE = re.compile(
    r"Max retries exceeded|timeout exception|timed out|Connection (aborted|refused|reset)|too many \d+ error responses"
    r"|error code (429|50[234])|could not connect|Can't connect|database is locked|TEMPORARILY_UNAVAILABLE",
    re.IGNORECASE,
)
_SECRET_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
_MAX_MESSAGE_LENGTH = 400


def is_transient(error: Exception) -> bool:
    """MLflow wraps the errors of HTTP and SQL clients in one type, so only the message tells their cause."""
    return isinstance(error, ConnectionError | TimeoutError) or bool(_TRANSIENT_MESSAGE.search(str(error)))


def describe_error(error: Exception, uri: str) -> str:
    message = redact_message(str(error), [uri])
    for secret in filter(None, map(os.environ.get, _SECRET_VARIABLES)):
        message = message.replace(secret, "***")
    if isinstance(error, ImportError):
        return f"its database driver is not installed ({message})"
    return " ".join(message.split())[:_MAX_MESSAGE_LENGTH] or type(error).__name__
