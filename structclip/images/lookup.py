"""Resolve the image paths that an annotation file contains to files."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from structclip.credentials import redact_uri
from structclip.images.files import IMAGE_NOT_FOUND, ImageFile, has_image_suffix
from structclip.images.listing import (
    DirectoryCache,
    FileEntry,
    FileFinder,
    FileIndex,
    NameFilter,
    build_image_file,
    get_relative_name,
)
from structclip.images.search_index import SearchIndex, fold_case
from structclip.storage import StoragePath

SEARCH_DEPTH = 3
_MAX_PATH_CHARACTERS = 1024
_STORAGE_SCHEMES = ("s3", "gs", "file")
_LABEL_STUDIO_PREFIX = re.compile(r".*?/(?:upload/\d+/(?P<hash>[0-9a-f]{8}-)|data/local-files/\?d=)")
_NUMERIC_ID = re.compile(r"([0-9]+)(?:\.0)?(\.[A-Za-z]+)?")


@dataclass(frozen=True)
class UnresolvedImage:
    """A path that identifies no single file. `name` is the path without its credentials and query."""

    name: str
    reason: str


class PathMatch(NamedTuple):
    """The result for one path before it is compared with those of other paths, and the method that gave it."""

    result: ImageFile | UnresolvedImage
    method: Literal["exact", "search", "rewrite"]


def normalize_path(cell: object) -> str:
    """Return the table cell `cell` as a path with forward slashes, or "" if it cannot be a path."""
    if isinstance(cell, bool) or not isinstance(cell, str | int | float) or cell != cell:
        return ""
    path = str(cell).strip().strip('"').replace("\\", "/").encode(errors="replace").decode()
    return path if len(path) <= _MAX_PATH_CHARACTERS and "\0" not in path else ""


class ImagePathResolver:
    """Resolves each path as written, or else by a search that must have exactly one result. Opens no file.

    Args:
        root: the directory to search, down to three levels.
        name_root: images are named by their path relative to this directory. The default is `root`.
        file_index: directory listings, which other resolvers may share.
    """

    def __init__(
        self, root: StoragePath, name_root: StoragePath | None = None, file_index: FileIndex | None = None
    ) -> None:
        self.root = root
        self._name_root = name_root or root
        self._file_index = file_index or DirectoryCache()

    def resolve_paths(
        self, paths: Iterable[str], base_directories: Sequence[StoragePath] = ()
    ) -> dict[str, ImageFile | UnresolvedImage]:
        """Return the result for each distinct path, in the order of `paths`.

        `paths` are results of normalize_path. Relative paths start at the entry of `base_directories` that contains
        most of their directory's files; the default is `root`.
        """
        ordered_paths = dict.fromkeys(paths)
        paths_by_directory = defaultdict(list)
        for path in ordered_paths:
            paths_by_directory[posixpath.dirname(path)].append(path)
        matches: dict[str, PathMatch] = {}
        for directory, siblings in paths_by_directory.items():
            matches.update(self.match_paths(directory, siblings, base_directories or [self.root]))
        return reject_collisions({path: matches[path] for path in ordered_paths})

    def match_paths(
        self, directory: str, paths: Iterable[str], base_directories: Sequence[StoragePath]
    ) -> Iterator[tuple[str, PathMatch]]:
        """Yield each of `paths` with its match, for reject_collisions.

        `paths` are all the distinct paths whose dirname is `directory`, and are iterated several times.
        """
        path_count = sum(1 for _ in paths)
        find_file: FileFinder | None = None
        name_root, match_count = self._name_root, 0
        for candidate in self.get_candidate_directories(directory, base_directories):
            finder = self._file_index.get_file_finder(candidate)
            count = sum(1 for path in paths if finder(path.rpartition("/")[2]))
            if count > match_count:
                find_file, match_count = finder, count
                # An image on another filesystem is named by its whole path, because a name must identify one file.
                name_root = self._name_root if candidate.scheme == self.root.scheme else replace(candidate, path="")
            if count == path_count:
                break
        # If most paths of a directory match exactly, the others are missing files: a file of the same name in
        # another directory is another image.
        fuzzy = 2 * match_count < path_count
        for path in paths:
            if find_file and (entry := find_file(path.rpartition("/")[2])):
                yield path, PathMatch(build_image_file(entry, name_root), "exact")
            elif (entries := self._search(_strip_query(path), fuzzy)) or not fuzzy:
                yield path, PathMatch(self._build_result(path, entries), "search")
            else:
                yield path, PathMatch(self._build_result(path, self._search_original_name(path)), "rewrite")

    def get_candidate_directories(self, directory: str, base_directories: Sequence[StoragePath]) -> list[StoragePath]:
        """Return the locations that `directory`, the dirname of a path, may refer to as written."""
        if "://" not in directory:
            bases = (base for base in base_directories if _is_within_bucket(base, directory))
            return list(dict.fromkeys(base / directory for base in bases))
        scheme, _, path = (directory if directory.startswith("file:") else redact_uri(directory)).partition("://")
        if scheme == self.root.scheme:
            return [replace(self.root, path=path)]
        return [StoragePath.from_uri(f"{scheme}://{quote(path, safe=':/')}")] if scheme in _STORAGE_SCHEMES else []

    def _search(self, path: str, fuzzy: bool) -> list[FileEntry]:
        """Match `path` in any case, with or without a suffix; if `fuzzy`, also with missing or extra directories."""
        parts = posixpath.normpath(fold_case(path)).split("/")
        if not fuzzy:
            return self._search_index.find_by_path(parts)
        # A complete path may be in a deeper directory. A path without its first directories must start at the root.
        entries = self._search_index.find_by_path_suffix(parts)
        for start in range(max(1, len(parts) - SEARCH_DEPTH - 1), len(parts)):
            entries = entries or self._search_index.find_by_path(parts[start:])
        return entries

    def _search_original_name(self, path: str) -> list[FileEntry]:
        names = _list_original_names(path, self._search_index.numeric_id_width)
        return next(filter(None, (self._search(name, fuzzy=True) for name in names)), [])

    def _build_result(self, path: str, entries: Sequence[FileEntry]) -> ImageFile | UnresolvedImage:
        if len(entries) == 1:
            return build_image_file(entries[0], self._name_root)
        if entries:
            first, second = (get_relative_name(entry.path, self._name_root) for entry in entries[:2])
            reason = f"more than one image matches, such as {first} and {second}"
        elif _is_url(path):
            reason = "the image is a URL: download it first, for example with img2dataset, or give --images"
        else:
            reason = IMAGE_NOT_FOUND
        return UnresolvedImage(redact_uri(path), reason)

    @cached_property
    def _search_index(self) -> SearchIndex:
        return SearchIndex(self.root, self._file_index.walk_files(self.root, SEARCH_DEPTH))


def build_search_filter(paths: Iterable[str]) -> NameFilter:
    """Return a filter that accepts at least the file names that can affect a search for `paths`. It has state."""

    def get_key(name: str) -> str:
        return fold_case(name).partition(".")[0].lstrip("0")

    names = (name for path in paths for name in (_strip_query(path), *_list_original_names(path, 0)))
    keys = {get_key(posixpath.basename(posixpath.normpath(name))) for name in names}
    numeric_widths: set[int] = set()

    def accept_name(name: str) -> bool:
        stem = name.rpartition(".")[0]
        # One name of each length preserves SearchIndex.numeric_id_width.
        if len(stem) not in numeric_widths and stem.isdigit() and has_image_suffix(name):
            numeric_widths.add(len(stem))
            return True
        return get_key(name) in keys

    return accept_name


def _list_original_names(path: str, numeric_id_width: int) -> list[str]:
    """Undo what an export did to a name: Label Studio's prefix, percent-encoding, or conversion to a number."""
    if prefix := _LABEL_STUDIO_PREFIX.match(path):
        name = unquote(path[prefix.end() :])
        return [(prefix["hash"] or "") + name, name]
    if _is_url(path):
        return [unquote(_strip_query(path))]
    if number := _NUMERIC_ID.fullmatch(path):
        return [number[1].zfill(numeric_id_width) + (number[2] or "")]
    return []


def reject_collisions(matches: Mapping[str, PathMatch]) -> dict[str, ImageFile | UnresolvedImage]:
    """Return the result of each path in `matches`, which must have all the paths of each of its images.

    Inexact matches that give one file to paths of different images, such as red/1.jpg and blue/1.jpg, are rejected.
    """
    results = {path: match.result for path, match in matches.items()}
    if all(match.method == "exact" for match in matches.values()):
        return results
    paths_by_image = defaultdict(list)
    for path, result in results.items():
        if isinstance(result, ImageFile):
            paths_by_image[result.name].append(path)
    for name, paths in paths_by_image.items():
        if len(paths) == 1:
            continue
        directories = {posixpath.dirname(posixpath.normpath(fold_case(_strip_query(path)))) for path in paths}
        queries = {path.partition("?")[2] for path in paths if _is_url(path)}
        is_collision = len(queries) > 1 or _count_distinct_directories(directories - {""}) > 1
        for path in paths:
            if matches[path].method == "rewrite" or (is_collision and matches[path].method == "search"):
                results[path] = UnresolvedImage(
                    redact_uri(path), f"{IMAGE_NOT_FOUND}, and other rows also match {name}"
                )
    return results


def _count_distinct_directories(directories: set[str]) -> int:
    """Count a relative directory and an absolute one that ends with it, such as C:/shop/images and images, once."""
    absolute_paths = [directory.split("/") for directory in directories if re.match("/|[a-z]:/", directory)]
    suffixes = {"/".join(parts[start:]) for parts in absolute_paths for start in range(1, len(parts))}
    return len(directories - suffixes)


def _is_within_bucket(base: StoragePath, path: str) -> bool:
    return base.is_local or (base / path).path.partition("/")[0] == base.path.partition("/")[0]


def _is_url(path: str) -> bool:
    return path[:8].lower().startswith(("http://", "https://"))


def _strip_query(path: str) -> str:
    return path.partition("?")[0] if _is_url(path) else path
