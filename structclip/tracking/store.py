"""Choose the MLflow store, and keep a SQLite store usable after its directory has moved."""

from __future__ import annotations

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from structclip.credentials import encode_credentials, redact_uri
from structclip.errors import StructclipError
from structclip.storage import StoragePath

_ARTIFACT_DIRECTORY = "mlartifacts"
# MLflow stores absolute artifact URIs, and has no API that changes them.
_ARTIFACT_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)


def resolve_tracking_uri(requested_uri: str | None, output_directory: StoragePath) -> str:
    """Return `requested_uri`, MLFLOW_TRACKING_URI, or else a SQLite file in a local `output_directory` or the home."""
    if uri := requested_uri or os.environ.get("MLFLOW_TRACKING_URI"):
        if not re.match(r"(https?|sqlite|postgresql|mysql|mssql)(\+\w+)?://|databricks", uri):
            raise StructclipError("--tracking-uri takes http(s)://HOST:PORT, or a database such as sqlite:///FILE")
        return encode_credentials(uri)
    directory = Path(output_directory.path) if output_directory.is_local else Path.home() / "structclip"
    return f"sqlite:///{directory}/mlflow.db"


def get_artifact_location(uri: str) -> str | None:
    """Return the artifact directory beside a SQLite store. MLflow's default, the working directory, may not last."""
    database = _get_database_file(uri)
    return (database.parent / _ARTIFACT_DIRECTORY).as_uri() if database else None


def relocate_artifacts(uri: str) -> None:
    """If a SQLite store was moved or copied together with its artifacts, point its records at their new directory."""
    database, location = _get_database_file(uri), get_artifact_location(uri)
    if not (database and database.exists()):
        return
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        query = "SELECT DISTINCT artifact_location AS uri FROM experiments WHERE uri LIKE ? AND uri != ?"
        for (old_location,) in connection.execute(query, [f"file:%/{_ARTIFACT_DIRECTORY}", location]).fetchall():
            if (
                Path(url2pathname(urlsplit(old_location).path)).is_dir()
                and not (database.parent / _ARTIFACT_DIRECTORY).is_dir()
            ):
                continue  # the database moved without its artifacts
            for table, column in _ARTIFACT_URI_COLUMNS:
                update = f"UPDATE {table} SET {column} = ? || substr({column}, ?) WHERE instr({column}, ?) = 1"
                connection.execute(update, [location, len(old_location) + 1, old_location])


def _get_database_file(uri: str) -> Path | None:
    path = redact_uri(uri).partition("sqlite:///")[2]
    return Path(path).resolve() if path else None
