"""Decide which files and directories are not the user's images."""

from __future__ import annotations

import os
import re
from functools import lru_cache

from pathspec import GitIgnoreSpec

from structclip.storage import StoragePath

EXCLUDED = "matches --exclude"

# Names that a class of images could have, such as "trash" or "thumbnails", are not listed. Others start with a dot.
_SYSTEM_DIRECTORY = re.compile(
    r"""(?:^|/)(?:
        @eaDir | @tmp | @sharesnap | \#recycle | \#snapshot                              # Synology
      | @Recycle | @Recently-Snapshot | @__thumb | @Transcode | ~snapshot                # QNAP, NetApp
      | \$RECYCLE\.BIN | RECYCLER | System\ Volume\ Information | _vti_cnf               # Windows
      | Network\ Trash\ Folder | Temporary\ Items | iPod\ Photo\ Cache                   # macOS
      | lost\+found | LOST\.DIR | files_trashbin | files_versions | appdata_\w+/preview  # Linux, Android, Nextcloud
      | [^/]+\.lrdata | [^/]+\.lrcat-data | CaptureOne/Cache                             # Lightroom, Capture One
      | [^/]+\.(?:photos?library|aplibrary)/(?:resources|private|scopes|Thumbnails|Previews)  # Apple Photos
    )$""",
    re.IGNORECASE | re.VERBOSE,
)


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dot file, such as an AppleDouble file, or the directory that macOS adds to a zip."""
    return name.startswith(".") or name == "__MACOSX"


def is_system_directory(path: str) -> bool:
    """Return whether a file server, an operating system or a photo manager stores its own files in `path`."""
    return bool(_SYSTEM_DIRECTORY.search(path))


def is_excluded(name: str, root: StoragePath, patterns: tuple[str, ...]) -> bool:
    """Return whether one of `patterns` matches `name`, a path below `root` that ends in "/" if it is a directory."""
    return bool(patterns) and _compile_patterns(patterns, root.path, os.getcwd()).match_file(name.lower())


@lru_cache(maxsize=16)
def _compile_patterns(patterns: tuple[str, ...], root: str, working_directory: str) -> GitIgnoreSpec:
    """Use gitignore's syntax in any case, without comments. A pattern may also be a path as a shell completes it."""
    paths = (os.path.abspath(os.path.join(working_directory, pattern)) for pattern in patterns)
    anchored_paths = [path.removeprefix(root) for path in paths if path.startswith(f"{root}/")]
    return GitIgnoreSpec.from_lines(re.sub("^#", r"\\#", line.lower()) for line in (*anchored_paths, *patterns))
