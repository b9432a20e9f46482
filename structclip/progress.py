"""Progress as log records, and the console handler that draws them as a bar on a terminal."""

from __future__ import annotations

import logging
import math
import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

logger = logging.getLogger(__name__)

_LINE_INTERVAL_SECONDS = 30


@dataclass
class _Stage:
    label: str = ""
    first_completed: int = 0
    started_at: float = 0
    completed: int = 0
    logged_at: float = -math.inf


_stage = _Stage()


def log_progress(label: str, completed: int, total: int | None = None, detail: str = "") -> None:
    """Log that `completed` of `total` units of the stage `label` are done.

    The level is INFO at the stage's start, every 30 seconds and at its end, and otherwise DEBUG.
    """
    global _stage
    now = time.monotonic()
    if label != _stage.label or completed < _stage.completed:
        _stage = _Stage(label, completed, now)
    is_due = now - _stage.logged_at >= _LINE_INTERVAL_SECONDS or completed == total != _stage.completed
    _stage.completed, _stage.logged_at = completed, now if is_due else _stage.logged_at
    parts = [f"{completed:,} of {total:,}" if total else f"{completed:,}", detail]
    if total and _stage.first_completed < completed < total:
        seconds = (now - _stage.started_at) * (total - completed) / (completed - _stage.first_completed)
        parts.append(f"{timedelta(seconds=round(seconds))} left")
    extra = {"progress": (label, completed, total, detail)}
    logger.log(logging.INFO if is_due else logging.DEBUG, "%s: %s", label, ", ".join(filter(None, parts)), extra=extra)


class ConsoleHandler(logging.Handler):
    """Print messages on stderr. On a terminal, progress records update a bar, and a new label starts a new bar."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: tqdm | None = None
        self._draws_bars = sys.stderr.isatty()
        logger.setLevel(logging.DEBUG if self._draws_bars else logging.NOTSET)

    def emit(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None) if self._draws_bars else None
        if self._bar is not None and (progress is None or progress[0] != self._bar.desc):
            self._close_bar()
        if progress is None:
            print(self.format(record), file=sys.stderr, flush=True)
            return
        label, completed, total, detail = progress
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(desc=label, total=total, initial=completed, unit="", mininterval=0.2, smoothing=0)
        self._bar.set_postfix_str(detail, refresh=False)
        self._bar.update(completed - self._bar.n)
        if completed == total:
            self._close_bar()

    def close(self) -> None:
        self._close_bar()
        super().close()

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
