"""Each peer and structclip in turn on the same input. docs/performance.md says what it needs."""

from __future__ import annotations

import tempfile
from pathlib import Path
from statistics import median

import click

from benchmarks import evaluation, prepare, scaling, storage, training, whole_commands

PARTS = (*training.OPEN_CLIP_PARTS, "prepare", "command", "storage", "evaluation", "ray", "feed", "scaling", "batch")
PARTS += ("start", "whole")


def print_ratio(work: str, unit: str, rounds: list[tuple[float, float]]) -> None:
    peer, ours = (median(rates) for rates in zip(*rounds, strict=True))
    ratios = [own / theirs for theirs, own in rounds]
    ratio = f"{median(ratios):6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    click.echo(f"{work:36}{peer:8.1f} against {ours:8.1f} {unit:11}{ratio}")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--data", required=True, type=Path, help="Contains coco/, flickr8k/ and sugarcrepe/test/.")
@click.option("--repeats", default=3, show_default=True)
@click.option("--prepared", type=Path, help="Keep coco/'s shards here between runs.")
@click.option("--images", "image_count", default=200, show_default=True, help="The size of `ray` and `whole`.")
def main(parts: tuple[str, ...], data: Path, repeats: int, prepared: Path | None, image_count: int) -> None:
    """Prints the peer's rate, ours, and the median ratio with its range."""
    with tempfile.TemporaryDirectory() as temp_directory:
        shards = prepared or Path(temp_directory, "shards")
        if set(parts or PARTS) - {"prepare", "command", "evaluation", "scaling", "start", "ray", "whole"}:
            training.run_structclip("prepare", "--data", data / "coco", "--out", shards)
        if set(parts or PARTS) & {"ray", "whole"}:
            sample = whole_commands.prepare_sample(data / "coco", image_count, Path(temp_directory))
        for part in parts or PARTS:
            if part in training.OPEN_CLIP_PARTS:
                print_ratio(
                    f"{part}, against open_clip", "pairs/s", training.compare_with_open_clip(shards, repeats, part)
                )
            elif part == "prepare":
                print_ratio(
                    "prepare, one core", "captions/s", prepare.compare_with_scene_graph_parser(data / "coco", repeats)
                )
            elif part == "command":
                for size in prepare.IMAGE_COUNTS:
                    rounds = prepare.compare_whole_command(data / "flickr8k", size, repeats)
                    print_ratio(f"prepare, {size[0]} x {size[1]} JPEGs", "images/s", rounds)
            elif part == "storage":
                for line in storage.measure_object_store(shards):
                    click.echo(line)
            elif part == "evaluation":
                times = evaluation.measure_durations(data / "sugarcrepe/test", repeats)
                for variant in evaluation.VARIANTS:
                    rounds = [
                        (3600 / peer, 3600 / own) for peer, own in zip(times["peer"], times[variant], strict=True)
                    ]
                    print_ratio(f"SugarCrepe, {variant}", "runs/hour", rounds)
            elif part == "ray":
                print_ratio(
                    "through Ray, against the bare step", "pairs/s", training.compare_with_bare_step(sample, repeats)
                )
            elif part == "whole":
                rounds = whole_commands.compare_whole_epoch(sample, repeats)
                print_ratio("structclip train, against open_clip", "pairs/s", rounds)
            elif part == "start":
                times = whole_commands.measure_one_step_run(repeats)
                click.echo(f"a run of one step: {median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")
            elif part == "feed":
                click.echo(f"a rank's host time in a step: {1000 * training.measure_host_seconds(shards):.1f} ms")
                for name, is_locked in {"stored embeddings": True, "pixels": False}.items():
                    click.echo(
                        f"feeding {name}, one core: {training.measure_loader_rate(shards, is_locked):.0f} pairs/s"
                    )
            else:
                for line in (
                    scaling.measure_batch_scaling(shards)
                    if part == "batch"
                    else scaling.measure_data_scaling(data / "flickr8k")
                ):
                    click.echo(line)


if __name__ == "__main__":
    main()
