"""Write one shard from its records, and then the statistics file that marks it as complete."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from structclip.backbones.spec import BackboneSpec
from structclip.config.settings import PrepareSettings
from structclip.duplicates import compute_perceptual_hash
from structclip.errors import StructclipError
from structclip.fingerprints import compute_content_id, compute_fingerprint
from structclip.images import InvalidImageError
from structclip.negatives import SWAP_KINDS
from structclip.progress import log_progress
from structclip.shards.manifest import get_shard_path, get_shard_stats_path, read_shard_stats
from structclip.shards.partitioning import ShardInput, partition_records
from structclip.shards.pixels import encode_pixels
from structclip.shards.resizing import ImageResizer
from structclip.shards.schema import CAPTION, FORMAT_VERSION, POSITIVE, write_shard
from structclip.shards.texts import CaptionPreprocessor
from structclip.sources import CaptionedImage, RejectedRecord, Source
from structclip.storage import StoragePath, map_concurrently

_NON_SEMANTIC_KINDS = {CAPTION, POSITIVE, "swap_random"}
# Threads hide an object store's latency, and each keeps one decoded image. On local files they only cost CPU time.
_REMOTE_IMAGE_THREAD_COUNT = 8


class ShardWriter:
    def __init__(self, spec: BackboneSpec, settings: PrepareSettings) -> None:
        self._resize, self._jpeg_quality = ImageResizer(spec, settings), settings.jpeg_quality
        self._images_per_shard = settings.images_per_shard
        self._preprocess_captions = CaptionPreprocessor(spec, settings)
        shaping = [
            settings.rewrites_per_kind,
            settings.random_swaps,
            settings.seed,
            settings.jpeg_quality,
            *settings.custom_negatives,
        ]
        self._config = [FORMAT_VERSION, spec.input_spec, shaping, self._preprocess_captions.fingerprint]

    def write_all(self, sources: Sequence[Source], directory: StoragePath) -> list[str]:
        """Write the shards of `sources` that `directory` lacks, one after another, and return the names of all."""
        names, image_count = [], 0
        log_progress("Preparing images", 0)
        for index, reader in enumerate(reader for source in sources for reader in source.readers):
            for shard_input in partition_records(reader, index, self._images_per_shard):
                names.append(shard_input.name)
                image_count += self.write(shard_input, directory)
                log_progress("Preparing images", image_count)
        return names

    def write(self, shard_input: ShardInput, directory: StoragePath) -> int:
        """Write the shard unless `directory` already has it from the same input. Return its number of images."""
        try:
            return self._write(shard_input, directory)
        except OSError as error:
            raise StructclipError(f"cannot write the shard {shard_input.name}: {error}") from None

    def _write(self, shard_input: ShardInput, directory: StoragePath) -> int:
        input_hash = compute_fingerprint([self._config, [_describe_record(record) for record in shard_input.records]])
        stats = read_shard_stats(directory, shard_input.name)
        if stats and stats.get("input_hash") == input_hash:
            return stats["counts"]["images"]

        rows, captions = [], []
        rejects = [record for record in shard_input.records if isinstance(record, RejectedRecord)]
        images = [record for record in shard_input.records if isinstance(record, CaptionedImage)]
        is_remote = any(record.image.location and not record.image.location.is_local for record in images)
        map_rows = functools.partial(map_concurrently, thread_count=_REMOTE_IMAGE_THREAD_COUNT) if is_remote else map
        for record, row in zip(images, map_rows(self._build_row, images), strict=True):
            if isinstance(row, RejectedRecord):
                rejects.append(row)
            else:
                rows.append(row)
                captions.append(record.captions)
        text_columns, unparsed = self._preprocess_captions(captions)
        for row, texts in zip(rows, text_columns, strict=True):
            row["texts"] = texts
        stats_path = get_shard_stats_path(directory, shard_input.name)
        stats_path.delete()
        if rows:
            write_shard(get_shard_path(directory, shard_input.name), rows)
        else:
            get_shard_path(directory, shard_input.name).delete()
        caption_kinds = [{(text["caption"], text["kind"]) for text in texts} for texts in text_columns]
        stats = {
            "input_hash": input_hash,
            "image_hash": compute_fingerprint([row["id"] for row in rows]),
            "counts": {"images": len(rows), **self._count_captions(text_columns)},
            "unparsed": unparsed,
            "with_kind": Counter(
                kind for pairs in caption_kinds for _, kind in pairs if kind not in (CAPTION, POSITIVE)
            ),
            "examples": [_build_example(texts) for texts in text_columns[:3]],
            "rejects": [dataclasses.asdict(reject) for reject in rejects],
        }
        stats_path.write_json(stats)
        return len(rows)

    def _build_row(self, record: CaptionedImage) -> dict[str, Any] | RejectedRecord:
        """Return all columns but `texts`, or the reason why the image is unusable."""
        try:
            image, pixels = self._resize(record.image)
        except InvalidImageError as error:
            return RejectedRecord(record.image.name, str(error), record.split)
        return {
            "id": compute_content_id(pixels.tobytes()),
            "name": record.image.name,
            "split": record.split,
            "perceptual_hash": compute_perceptual_hash(image),
            "image": encode_pixels(pixels, self._jpeg_quality),
            "captions": len(record.captions),
        }

    def _count_captions(self, text_columns: list[list[dict[str, Any]]]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for texts in text_columns:
            captions = [text for text in texts if text["kind"] == CAPTION]
            relations = ([t for t in caption["triples"] if t[1] not in ("is", "is not")] for caption in captions)
            counts["captions"] += len(captions)
            counts["with_relation"] += sum(map(bool, relations))
            counts["with_swap"] += len({text["caption"] for text in texts if text["kind"] in SWAP_KINDS})
            counts["with_negative"] += len(
                {text["caption"] for text in texts if text["kind"] not in _NON_SEMANTIC_KINDS}
            )
            counts["cut"] += sum(self._preprocess_captions.tokenizer.is_truncated(text["text"]) for text in captions)
        return counts


def _describe_record(record: CaptionedImage | RejectedRecord) -> list[Any]:
    if isinstance(record, RejectedRecord):
        return [record.name, record.reason, record.kind]
    return [record.image.name, record.split, [[caption.text, caption.negatives] for caption in record.captions]]


def _build_example(texts: list[dict[str, Any]]) -> dict[str, Any]:
    negatives = (text["text"] for text in texts if text["caption"] == 0 and text["kind"] not in _NON_SEMANTIC_KINDS)
    return {"caption": texts[0]["text"], "triples": texts[0]["triples"], "negative": next(negatives, None)}
