"""`structclip eval` on SugarCrepe against clip-benchmark: whole commands, alternating, fp32, equal thread counts.

pip install clip-benchmark
python -m benchmarks.evaluation data/sugarcrepe
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click
from huggingface_hub.constants import HF_HOME

from structclip.evaluation.readers.sugarcrepe import SPLITS

# The order matters: the cold run fills the cache that the warm run reads.
VARIANTS = {"cold": [], "warm": [], "no_language_model": ["--language-model", "none"]}


def measure_durations(data: Path, repeats: int) -> dict[str, list[float]]:
    """Return the seconds of each repeat, for "peer" and each of VARIANTS. `data` holds data/<split>.json and val2017/.

    "cold" is the default command on its first use; "warm" finds the language model's scores in its cache.
    """
    data = data.resolve()
    item_counts = {split: len(json.loads(file.read_bytes())) for split, file in _find_split_files(data).items()}
    seconds: dict[str, list[float]] = {name: [] for name in ("peer", *VARIANTS)}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as temp_directory:
            environment = {**os.environ, "XDG_CACHE_HOME": temp_directory, "HF_HOME": HF_HOME}
            seconds["peer"].append(_run_timed(_build_peer_command(data, Path(temp_directory)), environment)[0])
            for variant, options in VARIANTS.items():
                command = [str(Path(sys.executable).with_name("structclip")), "eval", "--model", "openai", "--json"]
                command += ["--benchmark", "sugarcrepe", "--data", str(data), *options]
                elapsed, stdout = _run_timed(command, environment)
                seconds[variant].append(elapsed)
                _check_agreement(json.loads(stdout)["splits"], Path(temp_directory), item_counts)
    return seconds


def _find_split_files(data: Path) -> dict[str, Path]:
    files = {split: file for split in SPLITS if (file := data / "data" / f"{split}.json").exists()}
    # clip-benchmark would download any missing file.
    if not files or not (data / "val2017").is_dir():
        raise SystemExit(f"{data} must hold SugarCrepe's data/ directory and val2017/")
    return files


def _build_peer_command(data: Path, temp_directory: Path) -> list[str]:
    files = _find_split_files(data)
    for path in (*files.values(), data / "val2017"):
        (temp_directory / path.name).symlink_to(path)
    return [
        *(sys.executable, "-m", "clip_benchmark.cli", "eval", "--quiet", "--no_amp"),
        *("--model", "ViT-B-32-quickgelu", "--pretrained", "openai"),
        *("--dataset", *(f"sugar_crepe/{split}" for split in files), "--dataset_root", str(temp_directory)),
        # On a small machine, loader processes only take cores from the model.
        *("--num_workers", str((os.cpu_count() or 1) // 4), "--batch_size", "16"),
        *("--output", str(temp_directory / "result_{dataset}.json")),
    ]


def _run_timed(command: list[str], environment: dict[str, str]) -> tuple[float, str]:
    start = time.perf_counter()
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{process.stderr}")
    return time.perf_counter() - start, process.stdout


def _check_agreement(split_scores: dict[str, float], temp_directory: Path, item_counts: dict[str, int]) -> None:
    """Exit unless both tools agree on every split to within one item."""
    for split, item_count in item_counts.items():
        peer_accuracy = json.loads((temp_directory / f"result_sugar_crepe_{split}.json").read_bytes())["metrics"]["acc"]
        if abs(split_scores[split] / 100 - peer_accuracy) * item_count > 1.01:
            raise SystemExit(
                f"{split}: structclip scores {split_scores[split]:.2f} and clip-benchmark {100 * peer_accuracy:.2f}"
            )


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(data: Path, repeats: int) -> None:
    seconds = measure_durations(data, repeats)
    for name, times in seconds.items():
        ratio = median(peer / duration for peer, duration in zip(seconds["peer"], times, strict=True))
        click.echo(f"{name:20}{median(times):8.1f} s{ratio:6.1f}x")


if __name__ == "__main__":
    main()
