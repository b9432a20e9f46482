import pytest
import ray.train
import torch

from structclip.distributed import train_worker
from structclip.distributed.train import retry_while_progressing
from structclip.errors import StructclipError
from structclip.training.state import TrainState


def fit_with_timeouts(steps, cause=None):
    """Each controller reaches the next of `steps`, and then times out. The one after the last finishes."""
    state, remaining = TrainState(), list(steps)

    def fit_trainer():
        if not remaining:
            return state
        state.step = remaining.pop(0)
        raise ray.train.ControllerError(cause or TimeoutError())

    return retry_while_progressing(fit_trainer, lambda: state.step)


def test_waits_for_nodes_are_not_summed_while_training_advances():
    assert fit_with_timeouts([5, 9, 20, 21]).step == 21


@pytest.mark.parametrize(("steps", "cause"), [([0], None), ([5, 5], None), ([5], StructclipError("fatal"))])
def test_a_whole_wait_without_progress_or_a_fatal_error_ends_the_run(steps, cause):
    with pytest.raises(ray.train.ControllerError):
        fit_with_timeouts(steps, cause)


def test_a_worker_selects_its_gpu_before_it_runs_a_kernel(monkeypatch):
    calls = []
    monkeypatch.setattr("ray.train.torch.get_device", lambda: torch.device("cuda", 3))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(train_worker, "can_use_gpu", lambda: calls.append("kernel") or True)
    assert calls == [] and train_worker.select_gpu().index == 3
    assert calls == [torch.device("cuda", 3), "kernel"]


def test_reports_carry_only_new_points_and_rebuild_the_history_after_a_restart(monkeypatch):
    received, reports = TrainState(), []
    monkeypatch.setattr(train_worker, "_report", lambda metrics, _: reports.append(metrics))
    for first_step, last_step in [(0, 6), (4, 8)]:  # the second worker resumes from the checkpoint of step 4
        callback, state = train_worker.RayReportCallback(), TrainState()
        for state.step in range(last_step + 1):
            state.record_metrics({"loss": state.step})
            if state.step >= first_step and state.step % 2 == 0:
                callback.on_report(state, 8, None)
    for report in reports:
        received.update(TrainState.from_json(report["state"]), report["after_step"])
    assert received == state
    assert [len(report["state"]["curves"]["loss"]) for report in reports] == [1, 2, 2, 2, 5, 2, 2]
