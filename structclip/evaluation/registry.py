"""The registry of benchmarks. The CLI, the reports and the verdict read everything about a benchmark from here."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from structclip.errors import StructclipError, replace_control_characters
from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.readers import (
    aro,
    binding,
    captioned,
    class_directories,
    coco_instances,
    forgetting,
    search,
    sugarcrepe,
    winoground,
)
from structclip.evaluation.readers.options import BenchmarkOptions, BenchmarkReader
from structclip.plugins import is_plugin_address, load_plugin
from structclip.sources import Columns

HELD_OUT_PREFIX = "held_out_"


@dataclass(frozen=True)
class BenchmarkSpec:
    """How to read and present one benchmark."""

    read: Callable[[BenchmarkOptions], Benchmark]
    title: str
    ability: str
    """What it measures, in the verdict's words."""
    name_pattern: str
    """A regular expression for its accepted names, in lowercase and without spaces, hyphens and underscores."""
    takes_captioned_data: bool = False
    takes_templates: bool = False
    gain_counts: bool = True
    """Whether a gain can make the verdict "better"."""


BENCHMARKS = {
    "sugarcrepe": BenchmarkSpec(
        sugarcrepe.read_sugarcrepe, "SugarCrepe", "rejecting captions with one wrong detail", r"sugarcrepe"
    ),
    "sugarcrepe++": BenchmarkSpec(
        sugarcrepe.read_sugarcrepe_plus,
        "SugarCrepe++",
        "telling paraphrases from wrong captions",
        r"sugarcrepe(\+\+|pp|plus|plusplus)|scpp",
    ),
    "aro-relation": BenchmarkSpec(
        aro.read_relation, "ARO VG-Relation", "relations between objects", r"(aro|vg|arovg|visualgenome)(r|relations?)"
    ),
    "aro-attribution": BenchmarkSpec(
        aro.read_attribution,
        "ARO VG-Attribution",
        "attributes of two objects",
        r"(aro|vg|arovg|visualgenome)(a|attribution|attributes?)",
    ),
    "winoground": BenchmarkSpec(
        winoground.read_winoground, "Winoground", "matching similar images and captions", r"winoground"
    ),
    "retrieval": BenchmarkSpec(
        captioned.read_retrieval,
        "retrieval",
        "matching images and whole captions",
        r"retrieval|(coco|flickr|flickr8k|flickr30k)(retrieval)?",
        takes_captioned_data=True,
    ),
    "swaps": BenchmarkSpec(
        captioned.read_swaps,
        "swap test",
        "rejecting captions with swapped words",
        r"swaps?|swaptest",
        takes_captioned_data=True,
        gain_counts=False,  # It uses the rules that make training negatives, and a text-only model passes it.
    ),
    "table": BenchmarkSpec(
        captioned.read_table, "table", "rejecting your own negatives", r"table|negatives?", takes_captioned_data=True
    ),
    "classification": BenchmarkSpec(
        class_directories.read_classification,
        "classification",
        "zero-shot classification",
        r"(zeroshot)?classification|zeroshot|imagenet",
        takes_templates=True,
    ),
    "search": BenchmarkSpec(
        search.read_search, "search", "finding what a short query asks for", r"search", takes_captioned_data=True
    ),
    "binding": BenchmarkSpec(
        binding.read_binding, "binding", "which object has which attribute", r"binding", takes_captioned_data=True
    ),
    "spatial": BenchmarkSpec(coco_instances.read_spatial, "spatial", "left, right, above and below", r"spatial"),
    "negation": BenchmarkSpec(coco_instances.read_negation, "negation", 'queries with "without"', r"negation"),
    "forgetting": BenchmarkSpec(
        forgetting.read_forgetting,
        "forgetting check",
        "general knowledge",
        r"forgetting",
        takes_captioned_data=True,
        gain_counts=False,
    ),
}


def resolve_benchmark_name(name: str) -> str:
    """Return the key of BENCHMARKS that `name` spells, or raise an error that lists the keys."""
    for canonical_name, spec in BENCHMARKS.items():
        if re.fullmatch(spec.name_pattern, re.sub(r"[-_ ]", "", name.lower())):
            return canonical_name
    raise StructclipError(f"unknown benchmark {name!r}: choose from {', '.join(BENCHMARKS)}, or give module:Class")


def find_benchmark_spec(result_name: str) -> BenchmarkSpec | None:
    """Return the spec behind a result's name, such as "binding", "held_out_binding" or "binding 2"."""
    return BENCHMARKS.get(re.split(r"[ _]\d+$", result_name.removeprefix(HELD_OUT_PREFIX))[0])


def get_benchmark_title(result_name: str) -> str:
    """Return a result's name for display, without control characters and without forcing an initial capital."""
    name = replace_control_characters(result_name)
    spec = find_benchmark_spec(name)
    if spec is None:
        return name
    number = re.search(r"[ _](\d+)$", name)
    return f"{'held-out ' if name.startswith(HELD_OUT_PREFIX) else ''}{spec.title}{f' {number[1]}' if number else ''}"


def open_benchmark(
    name: str,
    data: str,
    images: str | None = None,
    allow_missing: bool = False,
    *,
    split: str | None = None,
    columns: Columns | None = None,
    templates: Sequence[str] = (),
) -> Benchmark:
    """Read a benchmark's annotations and check that its images exist, without decoding them.

    Args:
        name: A key of BENCHMARKS, another common spelling of one, or a BenchmarkReader as `module:Class`.
        data: The benchmark's directory or annotation file.
        images: The image directory, if it is not where the format puts it.
        allow_missing: Whether to score the remaining items if images are missing, instead of raising an error.
        split: For captioned data: "train", "val", "test" or "all". The default is test, else val, else all.
        columns: For captioned data: column names that differ from the usual ones.
        templates: For classification: prompts with "{}" for the class name.
    """
    options = BenchmarkOptions(data, images, allow_missing, split, columns or Columns(), tuple(templates))
    if is_plugin_address(name):
        return load_plugin(name, BenchmarkReader, "--benchmark")().read(options)  # type: ignore[type-abstract]
    name = resolve_benchmark_name(name)
    spec = BENCHMARKS[name]
    if options.selects_captions and not spec.takes_captioned_data:
        names = ", ".join(key for key, other in BENCHMARKS.items() if other.takes_captioned_data)
        raise StructclipError(f"{name} has no splits or columns to choose: those options are for {names}")
    if templates and not spec.takes_templates:
        raise StructclipError(f"{name} has no prompts: --template is for classification")
    return spec.read(options)
