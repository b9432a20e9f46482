"""The errors that users see."""


class StructclipError(Exception):
    """An error that the user can fix. The CLI prints its message as one line, without a traceback."""


class CorruptShardError(StructclipError):
    """A shard is missing, truncated or fails its checksum. Prepare rebuilds it from the source data."""


class WorkerError(Exception):
    """An unexpected error on a Ray worker. The message holds the worker's traceback and the path of its log."""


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
