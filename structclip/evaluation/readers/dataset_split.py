"""Select the split of a captioned dataset to evaluate on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from structclip.errors import StructclipError
from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.readers.options import BenchmarkOptions
from structclip.sources import CaptionedImage, RejectedRecord, Split, open_source
from structclip.sources.splits import SPLIT_NAMES, resolve_split_conflict


def build_from_split(
    options: BenchmarkOptions, build: Callable[[Sequence[CaptionedImage]], Benchmark | None], error_message: str
) -> Benchmark:
    """Apply `build` to the records of the selected split. Raise `error_message` if it returns None."""
    records, missing_count, split = read_split(options)
    benchmark = build(records)
    if benchmark is None:
        raise StructclipError(error_message)
    scope = f"Images: the {split} split." if split else "Images: all of the data."
    return replace(benchmark, description=f"{benchmark.description} {scope}", missing_count=missing_count)


def read_split(options: BenchmarkOptions) -> tuple[list[CaptionedImage], int, Split | None]:
    """Return the records, the number of unusable ones, and their split: `options.split`, else test, val or train."""
    use_all = options.split == "all"
    requested = SPLIT_NAMES.get(options.split or "")
    if options.split and not requested and not use_all:
        raise StructclipError(f"--split is {options.split!r}, and must be train, val, test or all")
    source = open_source(options.data, options.images, options.columns)
    reader_splits = (reader.split for reader in source.readers)
    selected = None if use_all else requested or reduce(resolve_split_conflict, reader_splits, None)

    records: list[CaptionedImage] = []
    rejects: list[tuple[RejectedRecord, Split | None]] = []
    for reader in source.readers:
        if not use_all and reader.split not in (None, selected):
            continue
        for record in reader.read():
            split = record.split or reader.split
            if isinstance(record, RejectedRecord) and record.kind == "skipped":
                continue
            if not use_all and not requested and resolve_split_conflict(selected, split) != selected:
                selected, records = split, []
            if isinstance(record, RejectedRecord):
                rejects.append((record, split))
            elif use_all or split == selected:
                records.append(record)

    # A rejected row of another split does not affect the score. One without a split may belong to the selected one.
    missing = [reject for reject, split in rejects if use_all or split in (None, selected)]
    example = f", first {missing[0].name}: {missing[0].reason}" if missing else ""
    if not records:
        raise StructclipError(f"{source.location} has no usable image in its {selected} split{example}")
    if missing:
        options.raise_unless_allow_missing(
            f"{len(missing):,} images or rows of {source.location} are missing or unusable{example}"
        )
    return records, len(missing), selected
