"""The files that training and evaluation write to an output directory."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from structclip.pipeline.output_guard import OutputGuard
from structclip.storage import StoragePath
from structclip.training.state import TrainState


@dataclass(frozen=True)
class RunDirectory:
    root: StoragePath

    @property
    def checkpoints(self) -> StoragePath:
        return self.root / "checkpoints"

    @property
    def model(self) -> StoragePath:
        return self.root / "model"

    @property
    def metrics(self) -> StoragePath:
        return self.root / "metrics.json"

    @property
    def report(self) -> StoragePath:
        return self.root / "report.html"

    @property
    def excluded(self) -> StoragePath:
        return self.root / "excluded.jsonl"

    @property
    def guard(self) -> OutputGuard:
        overwritable = [self._progress, self.metrics, self.report, self.excluded]
        return OutputGuard(self.root / "run.json", [self.checkpoints, self.model], overwritable)

    def write_progress(self, state: TrainState, step_count: int) -> None:
        """A report handler. The file is only informative until training has ended, so an error is ignored."""
        with suppress(OSError):
            self._progress.write_json({"stage": "train", "total": step_count, **state.to_json()})

    def write_final_state(self, state: TrainState) -> None:
        """Mark the model as complete."""
        self._progress.write_json({"stage": "done", "total": state.step, **state.to_json()})

    def read_final_state(self) -> TrainState | None:
        """Return the state at the end of training, or None if the model isn't complete."""
        try:
            progress = self._progress.read_json()
        except (FileNotFoundError, ValueError):
            return None
        return TrainState.from_json(progress) if progress["stage"] == "done" and self.model.exists() else None

    @property
    def _progress(self) -> StoragePath:
        return self.root / "progress.json"
