"""List the files of a dataset directory that no reader uses, each with the reason."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from structclip.images.files import has_image_suffix
from structclip.images.listing import MAX_DEPTH, DirectoryCache, get_relative_name
from structclip.sources.formats import DATA_SUFFIXES, NON_CAPTION_FILE
from structclip.sources.records import Record, RejectedRecord
from structclip.sources.samples import TEXT_SUFFIXES
from structclip.sources.source import OUTPUT_MARKERS, Reader, SkippedFilesReader
from structclip.storage import StoragePath

_MAX_LISTED_FILES_PER_DIRECTORY = 1000


@dataclass(frozen=True, kw_only=True)
class DeferredSkippedFilesReader(SkippedFilesReader):
    """Finds the unused files when it is read, because the files that a streamed table uses are unknown until then."""

    readers: tuple[Reader, ...]
    reasons: Mapping[str, str] = field(repr=False)

    def read(self) -> Iterator[Record]:
        return iter_unused_files(self.location, DirectoryCache(), self.readers, self.reasons)

    def read_head(self, max_image_count: int) -> Iterator[Record]:
        return iter(())


def is_output_directory(directory: StoragePath, cache: DirectoryCache) -> bool:
    """Return whether structclip wrote `directory`."""
    return any(name in cache.list_directory(directory).files for name in OUTPUT_MARKERS)


def iter_unused_files(
    root: StoragePath, cache: DirectoryCache, readers: Sequence[Reader], reasons: Mapping[str, str]
) -> Iterator[RejectedRecord]:
    """Yield a skipped record for each file below `root` that `readers` do not use. `reasons` are by path."""
    used_paths = {path for reader in readers for path in reader.iter_used_paths()}

    def generate_records(directory: StoragePath, max_depth: int) -> Iterator[RejectedRecord]:
        listing = cache.list_directory(directory)
        unused_paths = [entry.path for entry in listing.files.values() if entry.path not in used_paths]
        skipped = dict(listing.ignored)
        if len(listing.files) == len(unused_paths) > _MAX_LISTED_FILES_PER_DIRECTORY:
            skipped[f"{directory.path}/"] = f"none of its {len(unused_paths):,} files is part of the dataset"
        else:
            skipped.update((path, reasons.get(path) or _explain_unused_file(path)) for path in unused_paths)
        for subdirectory in listing.directories.values():
            if max_depth == 0:
                skipped[f"{subdirectory.path}/"] = f"more than {MAX_DEPTH} levels deep"
            elif is_output_directory(subdirectory, cache):
                skipped[f"{subdirectory.path}/"] = "an output directory of structclip"
            else:
                yield from generate_records(subdirectory, max_depth - 1)
        for path, reason in skipped.items():
            yield RejectedRecord(get_relative_name(path, root) or "./", reason, None, "skipped")

    return generate_records(root, MAX_DEPTH)


def _explain_unused_file(path: str) -> str:
    name = posixpath.basename(path).lower()
    if has_image_suffix(name):
        return "no usable caption refers to the image"
    if name.endswith(TEXT_SUFFIXES):
        return "not the selected caption file of any image"
    if name.endswith(DATA_SUFFIXES) and not NON_CAPTION_FILE.search(name):
        return "not part of the dataset that was read; give it as another --data if it contains captions"
    return "not a data file"
