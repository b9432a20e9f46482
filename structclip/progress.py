"""Progress as log records, and the console handler that draws them as bars on stderr."""

from __future__ import annotations

import logging
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

logger = logging.getLogger(__name__)

_NON_INTERACTIVE_INTERVAL_SECONDS = 15


def log_progress(label: str, completed: int, total: int | None = None, detail: str = "") -> None:
    """Log that `completed` of `total` units of the stage `label` are done."""
    logger.info("%s: %d of %s", label, completed, total, extra={"progress": (label, completed, total, detail)})


class ConsoleHandler(logging.Handler):
    """Print messages on stderr. Progress records update a bar, and a new label starts a new bar."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: tqdm | None = None

    def emit(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None)
        if self._bar is not None and (progress is None or progress[0] != self._bar.desc):
            self._close_bar()
        if progress is None:
            print(self.format(record), file=sys.stderr, flush=True)
            return
        label, completed, total, detail = progress
        if self._bar is None:
            from tqdm import tqdm

            interval = 0.2 if sys.stderr.isatty() else _NON_INTERACTIVE_INTERVAL_SECONDS
            self._bar = tqdm(desc=label, total=total, initial=completed, unit="", mininterval=interval, smoothing=0)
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
