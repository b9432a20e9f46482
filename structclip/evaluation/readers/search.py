"""The `search` benchmark, with queries from a COCO instances file's boxes, a product table's columns or captions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

from structclip.errors import StructclipError
from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.caption_labels import SPLIT_AND_GROUP_BY_ATTRIBUTE, CaptionLabels
from structclip.evaluation.readers.coco_instances import Box, has_instances, read_boxes
from structclip.evaluation.readers.dataset_split import build_from_split
from structclip.evaluation.readers.options import BenchmarkOptions
from structclip.evaluation.readers.prompts import NUMBER_WORDS, add_article, is_countable
from structclip.evaluation.tasks.search import MIN_RELEVANT_COUNT, TOP_COUNT, SearchQuery, assemble_search_benchmark
from structclip.graphs.english import parse_word_set
from structclip.negatives.inflection import pluralize
from structclip.sources import CaptionedImage, open_source
from structclip.sources.columns import normalize_column_name

MIN_AREA_FRACTION = 0.01
MIN_PAIR_IMAGE_COUNT = 5
MAX_CAPTION_QUERIES_PER_FAMILY = 150
# As fractions of the image's width.
SIDE_WIDTH, MIN_CENTER_DISTANCE = 0.4, 0.15
# Boxes give no colors, so these queries test only that a color does not displace the object.
_UNLABELED_COLORS = ("red", "blue", "yellow", "white")
# The parser takes these words for objects, but they name nothing to search for.
_ABSTRACT_NOUNS = parse_word_set(
    """area back background camera couple day distance foreground front haired image male midair number object other
    photo picture position side something top view black blue brown green pink purple red white yellow"""
)
# In order of precedence, as normalize_column_name returns them.
_TYPE_COLUMNS = ("producttype", "articletype", "itemtype", "type", "productcategory", "category")
_COLOR_COLUMNS = ("color", "colour", "basecolor", "basecolour", "colorname", "colourname")
_NO_QUERY = f"search found no query. One needs an object that is in {MIN_RELEVANT_COUNT} of the images but not in all"


def read_search(options: BenchmarkOptions) -> Benchmark:
    """Read boxes if `options.data` has them, and otherwise captioned data."""
    if options.selects_captions or not has_instances(options):
        return build_from_split(
            options, lambda records: _build_from_columns(options, records) or build_search_benchmark(records), _NO_QUERY
        )
    boxes_by_image, missing_count = read_boxes(options)
    queries = _iter_box_queries(list(boxes_by_image.values()))
    if (benchmark := assemble_search_benchmark("boxes", list(boxes_by_image), queries)) is None:
        raise StructclipError(_NO_QUERY)
    return replace(benchmark, missing_count=missing_count)


def build_search_benchmark(records: Sequence[CaptionedImage]) -> Benchmark | None:
    """Build queries from the scene graphs of the captions, or return None if they give none.

    No family asks for an absence, because a caption that omits an object does not show that the image lacks it.
    """
    labels = CaptionLabels(records)
    describe = labels.format_phrase
    objects = {noun: images for noun, images in labels.images_by_noun.items() if noun not in _ABSTRACT_NOUNS}
    queries = [SearchQuery(describe(noun), "object", images, images) for noun, images in objects.items()]
    frequent_nouns = sorted(objects, key=lambda noun: (-len(objects[noun]), noun))[:MAX_CAPTION_QUERIES_PER_FAMILY]
    for first, second in _list_pairs({noun: objects[noun] for noun in frequent_nouns}):
        text = f"{describe(first)} and {describe(second)}"
        queries.append(SearchQuery(text, "and", objects[first] & objects[second], objects[first]))
    for (attribute, noun), images in labels.images_by_attribute_pair.items():
        if SPLIT_AND_GROUP_BY_ATTRIBUTE[attribute][0] == "color" and noun in objects:
            queries.append(SearchQuery(describe(noun, attribute), "color", images, objects[noun]))
    for (number, noun), images in labels.images_by_count.items():
        if noun in objects:
            queries.append(SearchQuery(f"{number} {pluralize(noun)}", "count", images, objects[noun]))
    for (head, relation, tail), images in labels.images_by_triple.items():
        if head in objects and tail in objects and head != tail:
            text = f"{describe(head)} {relation} {describe(tail)}"
            queries.append(SearchQuery(text, "relation", images, objects[head]))

    families: dict[str, list[SearchQuery]] = {query.family: [] for query in queries}
    for query in sorted(queries, key=lambda query: (-len(query.relevant_images or ()), query.text)):
        families[query.family].append(query)
    frequent = (query for family in families.values() for query in family[:MAX_CAPTION_QUERIES_PER_FAMILY])
    return assemble_search_benchmark("captions", labels.regions, frequent)


def _list_pairs(images_by_name: Mapping[str, Set[int]]) -> list[tuple[str, str]]:
    """Return the pairs of objects that are together in enough images, the rarer object first."""
    names = sorted(images_by_name, key=lambda name: (len(images_by_name[name]), name))
    pairs = combinations((name for name in names if len(images_by_name[name]) >= MIN_PAIR_IMAGE_COUNT), 2)
    return [pair for pair in pairs if len(images_by_name[pair[0]] & images_by_name[pair[1]]) >= MIN_PAIR_IMAGE_COUNT]


def _iter_box_queries(images: Sequence[Mapping[str, Sequence[Box]]]) -> Iterator[SearchQuery]:
    annotated: dict[str, set[int]] = defaultdict(set)
    shown: dict[str, set[int]] = defaultdict(set)
    centers: dict[str, dict[int, float]] = defaultdict(dict)
    for index, boxes_by_category in enumerate(images):
        for name, boxes in boxes_by_category.items():
            annotated[name].add(index)
            if any(box.area_fraction >= MIN_AREA_FRACTION for box in boxes):
                shown[name].add(index)
                if len(boxes) == 1 and not boxes[0].is_crowd:
                    centers[name][index] = boxes[0].center_fraction
    phrases = {name: add_article(name) for name in sorted(shown)}

    yield from (SearchQuery(phrase, "object", shown[name], shown[name]) for name, phrase in phrases.items())
    for first, second in _list_pairs(shown):
        both, either = shown[first] & shown[second], shown[first] | shown[second]
        yield SearchQuery(f"{phrases[first]} and {phrases[second]}", "and", both, shown[first])
        yield SearchQuery(f"{phrases[first]} or {phrases[second]}", "or", either, either)
        for head, tail in ((first, second), (second, first)):
            text = f"{phrases[head]} without {phrases[tail]}"
            yield SearchQuery(text, "without", shown[head] - annotated[tail], shown[head])
            left = {
                index for index, x in centers[head].items() if centers[tail].get(index, 0) - x > MIN_CENTER_DISTANCE
            }
            yield SearchQuery(f"{phrases[head]} to the left of {phrases[tail]}", "left_of", left, shown[head])
    for name, phrase in phrases.items():
        for side, edge in (("left", 0), ("right", 1)):
            on_side = {index for index, x in centers[name].items() if abs(x - edge) < SIDE_WIDTH}
            yield SearchQuery(f"{phrase} on the {side}", "side", on_side, shown[name])
        for count in (2, 3) if is_countable(name) else ():
            counted = {index for index in shown[name] if len(images[index][name]) == count}
            counted -= {index for index in counted if any(box.is_crowd for box in images[index][name])}
            yield SearchQuery(f"{NUMBER_WORDS[count]} {pluralize(name)}", "count", counted, shown[name])
        for color in _UNLABELED_COLORS if name != "person" and len(shown[name]) >= 3 * TOP_COUNT else ():
            yield SearchQuery(add_article(f"{color} {name}"), "color", None, shown[name])


def _build_from_columns(options: BenchmarkOptions, records: Sequence[CaptionedImage]) -> Benchmark | None:
    """Build queries from a table's product type and color, or return None unless it has both columns."""
    if not (types := _read_column(options, _TYPE_COLUMNS)) or not (colors := _read_column(options, _COLOR_COLUMNS)):
        return None
    regions = list(dict.fromkeys(ImageRegion(record.image) for record in records))
    images_by_label: dict[tuple[str, str], set[int]] = defaultdict(set)
    for index, region in enumerate(regions):
        for color in {"", colors.get(region, "")} if region in types else ():
            images_by_label[color, types[region]].add(index)
    queries = [
        SearchQuery(add_article(f"{color} {name}".strip()), "color" if color else "object", images, objects)
        for (color, name), images in sorted(images_by_label.items())
        if (objects := images_by_label["", name])
    ]
    return assemble_search_benchmark("product types and colors", regions, queries)


def _read_column(options: BenchmarkOptions, aliases: Sequence[str]) -> dict[ImageRegion, str]:
    """Return each image's lowercase value in the first column of `aliases` that the data has and that is not empty."""
    mappings = [reader.mapping for reader in open_source(options.data, options.images, options.columns).readers]
    names = {normalize_column_name(name): name for mapping in mappings if mapping for name in mapping.all_names}
    for name in (names[alias] for alias in aliases if alias in names):
        with suppress(StructclipError):  # No row has text in this column.
            records = open_source(options.data, options.images, replace(options.columns, caption=name)).read()
            usable = (record for record in records if isinstance(record, CaptionedImage))
            return {ImageRegion(record.image): record.captions[0].text.lower() for record in usable}
    return {}
