"""Resolve the image paths of a table to files, by one rule for the whole table."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote, unquote

from structclip.credentials import redact_uri
from structclip.images.files import IMAGE_NOT_FOUND, ImageFile, has_image_suffix
from structclip.images.listing import Directory, FileIndex, build_image_file, fold_case
from structclip.storage import StoragePath
from structclip.temp_database import open_temp_database

SAMPLE_SIZE = 5000
"""The number of evenly spaced paths from which the rule of a longer table is selected."""
_SEARCH_DEPTH = 3
_MAX_PATH_CHARACTERS = 1024
_MAX_STRAY_FILES = 9
_STORAGE_SCHEMES = ("s3", "gs", "file")
_URL = re.compile(r"https?://[^?]*", re.IGNORECASE)
_LABEL_STUDIO_PATH = re.compile(r".*?/(?:upload/\d+/(?P<hash>[0-9a-f]{8}-)|data/local-files/\?d=)(?P<name>.+)")
_NUMERIC_ID = re.compile(r"([0-9]+)(?:\.0)?(\.[A-Za-z]+)?$")

_Difference = tuple[str, ...]
"""The sign "+" and the directories that a path lacks, or "-" and its leading directories that its file lacks."""


@dataclass(frozen=True)
class UnresolvedImage:
    """A path that identifies no single file. `name` is the path without its credentials and query."""

    name: str
    reason: str


class PathRule(NamedTuple):
    """How all paths of a table are resolved. `description` is shown to the user."""

    description: str
    resolve: Callable[[str], ImageFile | UnresolvedImage]
    missing_prefix: str = ""
    """The directories that every path lacks, each with its slash."""
    extra_prefix: str = ""
    """The directories that every path has, and its file lacks."""


class _Candidate(NamedTuple):
    """A rule: paths are rewritten, and then start at `base`, or else differ from their files by `pattern`."""

    match_count: int
    rewrite: Callable[[str], str]
    base: StoragePath | None = None
    pattern: _Difference = ()


def normalize_path(cell: object) -> str:
    """Return the table cell `cell` as a path with forward slashes, or "" if it cannot be a path."""
    if isinstance(cell, bool) or not isinstance(cell, str | int | float) or cell != cell:
        return ""
    path = str(cell).strip().strip('"').replace("\\", "/").encode(errors="replace").decode()
    return path if len(path) <= _MAX_PATH_CHARACTERS and "\0" not in path else ""


class ImagePathResolver:
    """Resolves paths, which are results of normalize_path, from directory listings. Opens no file.

    Args:
        root: the directory to search, down to three levels, if no path names a file as it is written.
        name_root: images are named by their path relative to this directory. The default is `root`.
        file_index: directory listings, which other resolvers may share.
    """

    def __init__(
        self, root: StoragePath, name_root: StoragePath | None = None, file_index: FileIndex | None = None
    ) -> None:
        self.root = root
        self.name_root = name_root or root
        self._index = file_index or FileIndex()
        self._directories: dict[tuple[str, str], Directory | None] = {}

    def resolve_paths(self, paths: Iterable[str]) -> dict[str, ImageFile | UnresolvedImage]:
        """Return the result for each distinct path, in the order of `paths`."""
        distinct = list(dict.fromkeys(paths))
        rule = self.select_rule(distinct[:: 1 + len(distinct) // SAMPLE_SIZE], distinct, [self.root])
        return {path: rule.resolve(path) for path in distinct}

    def select_rule(
        self, sample: Sequence[str], all_paths: Iterable[str], base_directories: Sequence[StoragePath]
    ) -> PathRule:
        """Return the rule for `all_paths`, judging by the distinct paths in `sample`.

        Relative paths start at one of `base_directories`. If any path names a file there, the others are missing: a
        file of the same name elsewhere is another image. Any other rule must find at least half.
        """
        bases = list(dict.fromkeys(base_directories))
        best, note = self._find_candidate(sample, bases, _strip_query), ""
        for description, rewrite in self._iter_rewrites(sample) if best.match_count < len(sample) else ():
            candidate = self._find_candidate(sample, bases, rewrite)
            if candidate.match_count > best.match_count and (candidate.base or not best.base):
                best, note = candidate, f", {description}"
        if not best.match_count:
            return PathRule(f"relative to {bases[0]}", partial(self._resolve_without_rule, bases[0]))
        if best.base:
            resolve = partial(self._resolve_at_base, best.base, best.rewrite)
            return PathRule(f"relative to {best.base}{note}", _reject_shared(resolve, all_paths) if note else resolve)
        sign, *names = best.pattern
        prefix = redact_uri("".join(f"{name}/" for name in names))
        resolve_by_search = _reject_shared(partial(self._resolve_by_search, best), all_paths)
        if sign == "-":
            return PathRule(f"relative to {self.root}/, without their {prefix}{note}", resolve_by_search, "", prefix)
        return PathRule(f"relative to {self.root}/{prefix}{note}", resolve_by_search, "" if "*" in names else prefix)

    def _find_candidate(
        self, sample: Sequence[str], bases: Sequence[StoragePath], rewrite: Callable[[str], str]
    ) -> _Candidate:
        paths, best = list(map(rewrite, sample)), _Candidate(0, rewrite)
        for base in bases:
            if (count := sum(bool(self._find_at_base(base, path)) for path in paths)) > best.match_count:
                best = _Candidate(count, rewrite, base)
            if 2 * count > len(paths):
                break
        if best.base:
            return best
        results = list(map(self._search, paths))
        if differences := Counter(matches[0][0] for matches in results if len(matches) == 1):
            pattern = _select_pattern(differences, any(len(matches) > 1 for matches in results))
            count = sum(count for difference, count in differences.items() if _matches_pattern(difference, pattern))
            # A copy of the paths' own directories further down, such as an archive, may have other images.
            is_nested = pattern[0] == "+" and len(pattern) > 1 and all("/" in posixpath.normpath(p) for p in paths)
            if count >= (0.95 if is_nested else 0.5) * len(paths):
                return _Candidate(count, rewrite, None, pattern)
        return best

    def _iter_rewrites(self, sample: Sequence[str]) -> Iterator[tuple[str, Callable[[str], str]]]:
        """Yield the functions that may undo what an export did to most of the paths, each with its description."""
        rewrites: list[tuple[str, re.Pattern[str], Callable[[re.Match[str]], str]]] = [
            ("without Label Studio's directory", _LABEL_STUDIO_PATH, lambda m: (m["hash"] or "") + unquote(m["name"])),
            ("without Label Studio's prefix", _LABEL_STUDIO_PATH, lambda m: unquote(m["name"])),
            ("with percent-encoding removed", _URL, lambda m: unquote(m[0])),
            ("with leading zeros restored", _NUMERIC_ID, lambda m: m[1].zfill(self._numeric_id_width) + (m[2] or "")),
        ]
        for description, pattern, rewrite_match in rewrites:
            if 2 * sum(map(bool, map(pattern.match, sample))) > len(sample):
                yield description, partial(_rewrite_path, pattern, rewrite_match)

    def _resolve_at_base(
        self, base: StoragePath, rewrite: Callable[[str], str], path: str
    ) -> ImageFile | UnresolvedImage:
        return _build_result(path, self._find_at_base(base, rewrite(path)))

    def _resolve_by_search(self, rule: _Candidate, path: str) -> ImageFile | UnresolvedImage:
        matches = self._search(rule.rewrite(path))
        if len(matches) == 1 and not _matches_pattern(matches[0][0], rule.pattern):
            return UnresolvedImage(redact_uri(path), f"{IMAGE_NOT_FOUND} in the directory of the other images")
        return _build_result(path, [image for _, image in matches])

    def _resolve_without_rule(self, base: StoragePath, path: str) -> ImageFile | UnresolvedImage:
        images = [image for _, image in self._search(_strip_query(path))]
        return _build_result(path, images if len(images) > 1 else self._find_at_base(base, path))

    def _find_at_base(self, base: StoragePath, path: str) -> list[ImageFile]:
        """Return the file that `path` names; or else up to two that differ from it only in case or by a suffix."""
        prefix, slash, name = path.rpartition("/")
        if (key := (base.path, prefix + slash)) not in self._directories:
            location = self._locate_directory(base, prefix or slash)
            self._directories[key] = self._index.list_directory(location) if location else None
        if not (directory := self._directories[key]):
            return []
        location = directory.location
        if entry := self._index.get_file(directory, name):
            entries = [entry]
        else:
            if not directory.file_count:
                _ = self._tree  # Lists the directories whose names differ from this one only in case.
            entries = [entry for _, entry in islice(self._index.find_images(f"{location}/{name}"), 2)]
        # An image on another filesystem is named by its whole path, because a name must identify one file.
        name_root = self.name_root if location.scheme == self.root.scheme else replace(location, path="")
        return [build_image_file(entry, name_root) for entry in entries]

    def _locate_directory(self, base: StoragePath, directory: str) -> StoragePath | None:
        if "://" not in directory:
            location = base / directory
            return location if base.is_local or location.path.partition("/")[0] == base.path.partition("/")[0] else None
        scheme, _, path = (directory if directory.startswith("file:") else redact_uri(directory)).partition("://")
        if scheme == self.root.scheme:
            return replace(self.root, path=path)
        return StoragePath.from_uri(f"{scheme}://{quote(path, safe=':/')}") if scheme in _STORAGE_SCHEMES else None

    def _search(self, path: str) -> list[tuple[_Difference, ImageFile]]:
        """Return up to two images below `root` that `path` names but for missing or extra leading directories."""
        parts, tree = posixpath.normpath(path).split("/"), self._tree
        tails = (parts[start:] for start in range(max(1, len(parts) - _SEARCH_DEPTH - 1), len(parts)))
        for ending in (parts, *([str(self.root), *tail] for tail in tails)):
            results = (result for result in self._index.find_images("/".join(ending)) if result[0].id in tree)
            if matches := [
                (_compute_difference(path, parts[:-1], tree[directory.id]), build_image_file(entry, self.name_root))
                for directory, entry in islice(results, 2)
            ]:
                return matches
        return []

    @cached_property
    def _tree(self) -> dict[int, list[str]]:
        """The components below `root` of each searched directory, by id."""
        directories = self._index.walk_directories(self.root, self.name_root, _SEARCH_DEPTH)
        depth = len(self.root.path.rstrip("/").split("/"))
        return {d.id: d.location.path.rstrip("/").split("/")[depth:] for d in directories if isinstance(d, Directory)}

    @cached_property
    def _numeric_id_width(self) -> int:
        """The length of the all-digit file stems if they have one length, which shows zero padding; otherwise 0."""
        directories = (self._index.list_directory(self.root / "/".join(names)) for names in self._tree.values())
        paths = (entry.path for directory in directories for entry in self._index.iter_files(directory))
        stems = (path.rpartition("/")[2].rpartition(".")[0] for path in paths if has_image_suffix(path))
        widths = {len(stem) for stem in stems if stem.isdigit()}
        return widths.pop() if len(widths) == 1 else 0


def _compute_difference(path: str, written_names: list[str], actual_names: list[str]) -> _Difference:
    extra_count = len(written_names) - len(actual_names)
    if extra_count <= 0:
        return "+", *actual_names[:-extra_count]
    return ("-", "http://HOST/...") if _URL.match(path) else ("-", *written_names[:extra_count])


def _select_pattern(differences: Counter[_Difference], has_repeated_names: bool) -> _Difference:
    """Return the most frequent sign and depth, with "*" at each level where the images are in several directories.

    A few files beside a directory that has three quarters of all are other images, unless the directories are splits.
    """
    shapes = Counter((difference[0], len(difference)) for difference in differences.elements())
    sign, length = shapes.most_common(1)[0][0]
    pattern = [sign, *["*"] * (length - 1)]
    for level in range(1, length):
        names = Counter(other[level] for other in differences.elements() if _matches_pattern(other, pattern))
        name, count = names.most_common(1)[0]
        other_count = names.total() - count
        are_strays = count >= 3 * other_count and (other_count <= _MAX_STRAY_FILES or has_repeated_names)
        if not other_count or (are_strays and not all(re.search("(?i)train|val|test|dev", name) for name in names)):
            pattern[level] = name
    return tuple(pattern)


def _matches_pattern(difference: _Difference, pattern: Sequence[str]) -> bool:
    return len(difference) == len(pattern) and all(b in (a, "*") for a, b in zip(difference, pattern, strict=True))


def _reject_shared(
    resolve: Callable[[str], ImageFile | UnresolvedImage], all_paths: Iterable[str]
) -> Callable[[str], ImageFile | UnresolvedImage]:
    """Wrap `resolve` to reject a file that different paths match, such as 1.jpg for red/1.jpg and blue/1.jpg."""
    database = open_temp_database("CREATE TABLE matches (name, path, PRIMARY KEY (name, path)) WITHOUT ROWID")
    database.executemany(
        "INSERT OR IGNORE INTO matches VALUES (?, ?)",
        (
            (image.name, fold_case(posixpath.normpath(path)).removesuffix(image.name[image.name.rfind(".") :].lower()))
            for path in all_paths
            if isinstance(image := resolve(path), ImageFile)
        ),
    )

    def resolve_unless_shared(path: str) -> ImageFile | UnresolvedImage:
        result = resolve(path)
        query = "SELECT 1 FROM matches WHERE name = ? LIMIT 1 OFFSET 1"
        if isinstance(result, ImageFile) and database.execute(query, (result.name,)).fetchone():
            return UnresolvedImage(redact_uri(path), f"{IMAGE_NOT_FOUND}, and other rows also match {result.name}")
        return result

    return resolve_unless_shared


def _build_result(path: str, images: Sequence[ImageFile]) -> ImageFile | UnresolvedImage:
    if len(images) == 1:
        return images[0]
    if images:
        reason = f"more than one image matches, such as {' and '.join(sorted(image.name for image in images))}"
    elif _URL.match(path):
        reason = "the image is a URL: download it first, for example with img2dataset, or give --images"
    else:
        reason = IMAGE_NOT_FOUND
    return UnresolvedImage(redact_uri(path), reason)


def _rewrite_path(pattern: re.Pattern[str], rewrite_match: Callable[[re.Match[str]], str], path: str) -> str:
    return normalize_path(rewrite_match(match)) if (match := pattern.match(path)) else path


def _strip_query(path: str) -> str:
    return match[0] if (match := _URL.match(path)) else path
