"""structclip inspect"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from structclip.cli.options import data_options
from structclip.errors import replace_control_characters
from structclip.pipeline.arguments import open_sources

if TYPE_CHECKING:
    from structclip.sources import RejectedRecord

_SHOWN_RECORD_COUNT = 5
_SHOWN_REJECT_COUNT = 10


@click.command()
@data_options
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=200,
    show_default=True,
    metavar="N",
    help="Read the first N images of each --data; 0 reads all.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every record and reject that was read, as JSON.")
def inspect(data: tuple[str, ...], images: tuple[str, ...], limit: int, as_json: bool, **options: Any) -> None:
    """Show how a dataset will be read: its files, columns, splits, first records and rejects."""
    from structclip.sources.inspection import inspect_sources

    inspection = inspect_sources(open_sources(data, images, is_preview=bool(limit), **options), limit or None)
    if as_json:
        click.echo(json.dumps(inspection.to_dict(), indent=1))
        return
    lines = [*inspection.description, ""]
    for record in inspection.records[:_SHOWN_RECORD_COUNT]:
        lines.append(record["image"] + (f" ({record['split']})" if record["split"] else ""))
        lines += [f"  {caption}" for caption in record["captions"][:_SHOWN_RECORD_COUNT]]
    lines += _format_rejects("rejected", inspection.rejects) + _format_rejects("skipped", inspection.skips)
    lines += [
        "",
        f"images: {len(inspection.records):,}; captions: {inspection.caption_count:,}; "
        f"rejected: {len(inspection.rejects):,}; skipped: {len(inspection.skips):,}",
    ]
    if not inspection.is_complete:
        lines.append(f"Stopped after {limit:,} images; --limit 0 reads all.")
    click.echo("\n".join(map(replace_control_characters, lines)))


def _format_rejects(title: str, rejects: Sequence[RejectedRecord]) -> list[str]:
    """Return a line for each of the most frequent reasons, with its count and first name."""
    if not rejects:
        return []
    first_names = {reject.reason: reject.name for reject in reversed(rejects)}
    counts = Counter(reject.reason for reject in rejects)
    lines = ["", f"{title}:"]
    for reason, count in counts.most_common(_SHOWN_REJECT_COUNT):
        lines.append(f"  {first_names[reason]}{f' and {count - 1:,} more' if count > 1 else ''}: {reason}")
    if len(counts) > _SHOWN_REJECT_COUNT:
        lines.append(f"  {len(counts) - _SHOWN_REJECT_COUNT:,} more reasons; --json lists all")
    return lines
