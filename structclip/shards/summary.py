"""The summary that prepare prints: enough to see whether the data can teach anything."""

from __future__ import annotations

from structclip.errors import replace_control_characters
from structclip.shards.manifest import REJECTS_FILE, PreparedDataset


def format_summary(dataset: PreparedDataset) -> str:
    manifest = dataset.manifest
    rows = {
        "images": manifest.images,
        "captions": manifest.captions,
        "rejected": manifest.rejected,
        **({"skipped": manifest.skipped} if manifest.skipped else {}),
        "captions with a relation": f"{manifest.with_relation / manifest.captions:.1%}",
        "captions with a swap": f"{manifest.with_swap / manifest.captions:.1%}",
        "captions with a negative": f"{manifest.with_negative / manifest.captions:.1%}",
        f"captions cut at {manifest.inputs['context_length']} tokens": manifest.cut,
        **{f"not parsed: {reason}": count for reason, count in manifest.unparsed.items()},
    }
    lines = [*manifest.source_summary, f"Prepared data in {dataset.directory}"]
    lines += [f"  {label:<28}{value:>8}" for label, value in rows.items()]
    if manifest.rejected or manifest.skipped:
        lines.append(f"  The rejects and their reasons: {dataset.directory / REJECTS_FILE}")
    for example in manifest.examples:
        triples = " ".join(f"({', '.join(triple)})" for triple in example["triples"])
        lines += ["", f"  caption   {example['caption']}", f"  triples   {triples or 'none'}"]
        lines.append(f"  negative  {example['negative'] or 'none'}")
    return "\n".join(map(replace_control_characters, lines))
