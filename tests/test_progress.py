import logging

from structclip import progress
from structclip.progress import ConsoleHandler, log_progress


def test_without_a_terminal_progress_is_a_line_every_30_seconds(capsys, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "structclip")
    monkeypatch.setattr(progress.logger, "handlers", [ConsoleHandler()])
    for step in [*range(2, 11), 10]:
        monkeypatch.setattr(progress.time, "monotonic", lambda step=step: 10.0 * step)
        log_progress("Resumed steps", step, 10, "loss 1.5")
    assert capsys.readouterr().err.split("\n") == [
        "Resumed steps: 2 of 10, loss 1.5",
        "Resumed steps: 5 of 10, loss 1.5, 0:00:50 left",
        "Resumed steps: 8 of 10, loss 1.5, 0:00:20 left",
        "Resumed steps: 10 of 10, loss 1.5",
        "",
    ]
