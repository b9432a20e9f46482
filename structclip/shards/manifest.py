"""A prepared directory: its shards, and the manifest that is written once all of them are complete."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from structclip.errors import StructclipError, check_format_version
from structclip.fingerprints import compute_fingerprint
from structclip.graphs import Parser
from structclip.shards.index import write_index
from structclip.shards.schema import FORMAT_VERSION
from structclip.storage import StoragePath, map_concurrently

MANIFEST_FILE = "manifest.json"
REJECTS_FILE = "rejects.jsonl"
_EXAMPLE_COUNT = 3
_CAPTION_COUNTS = ("captions", "with_relation", "with_swap", "with_negative", "cut")


@dataclass(frozen=True)
class Manifest:
    """The fields are the keys of manifest.json. `with_*`, `cut` (truncated) and `unparsed` count captions."""

    images: int
    captions: int
    rejected: int
    with_relation: int
    with_swap: int
    with_negative: int
    cut: int
    examples: list[dict[str, Any]]
    fingerprint: str
    sources: list[str]
    inputs: dict[str, Any]
    random_swaps: bool
    shards: list[str]
    format_version: int = FORMAT_VERSION
    # Format 1 lacks the following.
    skipped: int = 0
    unparsed: dict[str, int] = field(default_factory=dict)
    with_kind: dict[str, int] | None = None
    source_summary: list[str] = field(default_factory=list)

    def get_statistics(self) -> dict[str, int | float]:
        return {
            "images": self.images,
            "captions": self.captions,
            "rejected": self.rejected,
            "captions_with_relation_fraction": self.with_relation / self.captions,
            "captions_with_swap_fraction": self.with_swap / self.captions,
            "captions_with_negative_fraction": self.with_negative / self.captions,
            "truncated_captions": self.cut,
        }


@dataclass(frozen=True)
class PreparedDataset:
    """The result of prepare."""

    directory: StoragePath
    manifest: Manifest

    @classmethod
    def open(cls, directory: StoragePath) -> PreparedDataset:
        file = directory / MANIFEST_FILE
        if not is_prepared(directory):
            raise StructclipError(f"{directory} has no {MANIFEST_FILE}: run structclip prepare to its end first")
        try:
            stored = file.read_json()
            check_format_version(f"the prepared data in {directory}", stored["format_version"], FORMAT_VERSION)
            return cls(directory, Manifest(**stored))
        except (ValueError, KeyError, TypeError) as error:
            raise StructclipError(f"{file} is corrupt ({error}): delete it and run structclip prepare again") from None

    @property
    def shards(self) -> list[StoragePath]:
        return [get_shard_path(self.directory, name) for name in self.manifest.shards]

    @functools.cached_property
    def parser(self) -> Parser:
        """The parser that made the shards' triples."""
        if self.manifest.format_version == 1:
            return Parser(format_version=1)
        return Parser(get_parser_directory(self.directory).download_to_local())


def is_prepared(directory: StoragePath) -> bool:
    return (directory / MANIFEST_FILE).exists()


def get_parser_directory(directory: StoragePath) -> StoragePath:
    """Parquet readers skip names that start with an underscore."""
    return directory / "shards/_parser"


def get_shard_path(directory: StoragePath, name: str) -> StoragePath:
    return directory / f"shards/{name}.parquet"


def get_shard_stats_path(directory: StoragePath, name: str) -> StoragePath:
    return directory / f"shards/_{name}.json"


def read_shard_stats(directory: StoragePath, name: str) -> dict[str, Any] | None:
    """Return a shard's statistics, or None if the shard is not complete."""
    try:
        return get_shard_stats_path(directory, name).read_json()
    except (FileNotFoundError, ValueError):
        return None


def write_manifest(directory: StoragePath, names: Sequence[str], max_rejected: float, **fields: Any) -> PreparedDataset:
    """Sum the statistics of the shards `names`, and write the rejects, the index and the manifest with `fields` added.

    Raises a StructclipError, and keeps the shards, if more than the fraction `max_rejected` of the images or of the
    captions were rejected.
    """
    totals: dict[str, Counter[str]] = {"counts": Counter(), "unparsed": Counter(), "with_kind": Counter()}
    examples: list[dict[str, Any]] = []
    rejects, shards, hashes = [], [], []
    names = sorted(names)
    all_stats = map_concurrently(lambda name: get_shard_stats_path(directory, name).read_json(), names)
    for name, stats in zip(names, all_stats, strict=True):
        for key, total in totals.items():
            total.update(stats[key])
        rejects += stats["rejects"]
        examples = [*examples, *stats["examples"]][:_EXAMPLE_COUNT]
        shards += [name] if stats["counts"]["images"] else []
        hashes.append([name, stats["input_hash"], stats["image_hash"]])
    (directory / REJECTS_FILE).write_json_lines(rejects)

    counts = totals["counts"]
    for kind in ("image", "caption"):
        reasons = Counter(reject["reason"] for reject in rejects if reject["kind"] == kind)
        _check_rejected_fraction(kind, counts[f"{kind}s"], reasons, max_rejected, directory / REJECTS_FILE)
    if not counts["images"]:
        raise StructclipError(f"the data has no usable image: see {directory / REJECTS_FILE}")
    skipped = sum(reject["kind"] == "skipped" for reject in rejects)
    manifest = Manifest(
        **{key: counts[key] for key in ("images", *_CAPTION_COUNTS)},  # type: ignore[arg-type]
        rejected=len(rejects) - skipped,
        skipped=skipped,
        unparsed=dict(totals["unparsed"]),
        with_kind=dict(totals["with_kind"]),
        examples=examples,
        shards=shards,
        **{"fingerprint": compute_fingerprint(hashes), **fields},
    )
    dataset = PreparedDataset(directory, manifest)
    write_index(directory, dataset.shards)
    (directory / MANIFEST_FILE).write_json(dataclasses.asdict(manifest))
    return dataset


def _check_rejected_fraction(
    kind: str, accepted_count: int, reasons: Counter[str], max_rejected: float, rejects_file: StoragePath
) -> None:
    rejected_count = reasons.total()
    total = accepted_count + rejected_count
    # A set of under 100 may lose as many as a set of 100, up to a third.
    if rejected_count > max(max_rejected * total, min(max_rejected * 100, total / 3)):
        raise StructclipError(
            f"rejected {rejected_count} of {total} {kind}s ({rejected_count / total:.1%}), above "
            f"prepare.max_rejected={max_rejected}. Most common reason: {reasons.most_common(1)[0][0]}. Fix the rows "
            f"listed in {rejects_file} or increase prepare.max_rejected; the finished shards are kept"
        )
