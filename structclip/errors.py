"""The errors that users see."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

TRAINING_MEMORY_ADVICE = "lower runtime.chunk_images or --workers, and the same command resumes the run"
# From Ray's memory monitor, CUDA, torch's CPU allocator, and Python or NumPy.
_OUT_OF_MEMORY_MESSAGE = re.compile("low on memory|CUDA.* out of memory|can't allocate memory|MemoryError")


class StructclipError(Exception):
    """An error that the user can fix. The CLI prints its message as one line, without a traceback."""


class CorruptShardError(StructclipError):
    """A shard is missing, truncated or fails its checksum. Prepare rebuilds it from the source data."""


class WorkerError(Exception):
    """An unexpected error on a Ray worker. The message contains the worker's traceback and the path of its log."""


def is_out_of_memory(error: BaseException) -> bool:
    """Ray and `WorkerError` keep a worker's error only as text."""
    return bool(_OUT_OF_MEMORY_MESSAGE.search(f"{type(error).__name__}: {error}"))


@contextmanager
def explain_out_of_memory(stage: str, advice: str) -> Iterator[None]:
    """Raise a StructclipError with `advice` if this process or a worker runs out of memory within the block."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise StructclipError(f"{stage} ran out of memory: {advice}") from error
        raise


def check_format_version(description: str, version: int, supported_version: int) -> None:
    """Raise a StructclipError that names `description` if `version` is newer than `supported_version`."""
    if version > supported_version:
        raise StructclipError(
            f"{description} has format version {version}, and this structclip reads up to {supported_version}: "
            "upgrade structclip"
        )


def replace_control_characters(text: str) -> str:
    """Return `text` as one line, with a space for each character that could control a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
