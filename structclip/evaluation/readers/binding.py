"""Attribute binding, mined from the scene graphs of any captioned images.

For the query "a red shirt", positives have a red shirt. Negatives have a shirt of another color and something else that
is red, so a model that detects "red" and "shirt" without binding them scores at chance.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.dataset_split import build_from_split
from structclip.evaluation.readers.options import BenchmarkOptions
from structclip.evaluation.readers.prompts import add_article
from structclip.evaluation.tasks.image_ranking import ImageRankingItem, build_image_ranking_benchmark
from structclip.graphs import Parser, SceneGraph
from structclip.negatives.inflection import singularize
from structclip.sources import CaptionedImage

# A query has full weight with this many positives and negatives. A smaller side reduces it in proportion.
FULL_WEIGHT_IMAGE_COUNT = 3
_PARSE_BATCH_SIZE = 1024

# These tables are separate from the training lexicon, so that a change to the negatives does not change the benchmark.
# Each string lists attributes that contradict each other. "/" joins synonyms, the canonical one first.
_ATTRIBUTE_GROUPS = {
    "color": [
        "red/maroon/burgundy blue/navy green yellow orange pink purple/violet black white brown/tan/beige gray/grey "
        "silver"
    ],
    "material": [
        "wooden/wood metal/steel/iron/metallic plastic glass stone/concrete/cement/marble brick leather paper/cardboard"
    ],
    "pattern": ["striped plaid/checkered floral spotted"],
    "size": ["large/big/huge/giant small/little/tiny", "long short"],
    "state": ["open closed", "empty full/crowded", "clean dirty/muddy", "wet dry", "snowy grassy sandy rocky"],
}
_NOUN_SYNONYMS = (
    "shirt/t-shirt/tshirt/tee jacket/coat hat/cap dog/puppy cat/kitten couch/sofa airplane/plane/jet bike/bicycle "
    "motorcycle/motorbike television/tv refrigerator/fridge counter/countertop cup/mug racket/racquet"
)
_MASS_NOUNS = frozenset(["clothing", "fur", "furniture", "grass", "hair", "paint", "sand", "snow", "water"])
# With these nouns a color is ethnicity or clothing, and a size is age.
_PERSON_NOUNS = frozenset(["baby", "boy", "child", "girl", "guy", "kid", "lady", "man", "people", "person", "woman"])


def _map_to_canonical(words: str) -> dict[str, str]:
    return {word: synonyms.partition("/")[0] for synonyms in words.split() for word in synonyms.split("/")}


_CANONICAL_NOUNS = _map_to_canonical(_NOUN_SYNONYMS)
_CANONICAL_ATTRIBUTES = _map_to_canonical(" ".join(group for groups in _ATTRIBUTE_GROUPS.values() for group in groups))
_SPLIT_AND_GROUP = {
    attribute: (split, group)
    for split, groups in _ATTRIBUTE_GROUPS.items()
    for group in groups
    for attribute in _map_to_canonical(group).values()
}


def read_binding(options: BenchmarkOptions) -> Benchmark:
    error = (
        'the captions give no binding query. One needs, for example, an image with "a red shirt" and another with '
        '"a blue shirt" and "a red hat": use more images, or captions that give the colors of objects'
    )
    return build_from_split(options, build_binding_benchmark, error)


def build_binding_benchmark(records: Sequence[CaptionedImage]) -> Benchmark | None:
    """Build one query for each (attribute, noun) pair with a positive and a negative, or return None if none has."""
    images_by_pair: dict[tuple[str, str], set[int]] = defaultdict(set)
    images_by_attribute: dict[str, set[int]] = defaultdict(set)
    images_by_group_and_noun: dict[tuple[str, str], set[int]] = defaultdict(set)
    plural_forms: dict[str, Counter[str | None]] = defaultdict(Counter)
    regions = {region: index for index, region in enumerate({ImageRegion(record.image): 0 for record in records})}
    for record, graph in _iter_graphs(records):
        image_index = regions[ImageRegion(record.image)]
        for attribute, noun, plural_form in _iter_attribute_pairs(graph):
            images_by_pair[attribute, noun].add(image_index)
            images_by_attribute[attribute].add(image_index)
            images_by_group_and_noun[_SPLIT_AND_GROUP[attribute][1], noun].add(image_index)
            plural_forms[noun][plural_form] += 1

    items = []
    for (attribute, noun), positives in sorted(images_by_pair.items()):
        split, group = _SPLIT_AND_GROUP[attribute]
        if negatives := (images_by_group_and_noun[group, noun] & images_by_attribute[attribute]) - positives:
            # The query uses the number that the captions use most: "blue jeans", but "a blue shirt".
            [(plural_form, _)] = plural_forms[noun].most_common(1)
            phrase = f"{attribute} {plural_form or noun}"
            if not plural_form and noun not in _MASS_NOUNS:
                phrase = add_article(phrase)
            weight = math.prod(min(len(side) / FULL_WEIGHT_IMAGE_COUNT, 1) for side in (positives, negatives))
            metrics = ("frequent_colors",) if split == "color" and weight == 1 else ()
            items.append(
                ImageRankingItem(f"a photo of {phrase}.", sorted(positives), sorted(negatives), split, weight, metrics)
            )
    description = (
        'For a query such as "a red shirt", images with a red shirt must rank above images that have a shirt of '
        "another color and something else that is red. The score is the mean AUC; rare queries weigh less."
    )
    return build_image_ranking_benchmark("binding", description, list(regions), items) if items else None


def _iter_graphs(records: Sequence[CaptionedImage]) -> Iterator[tuple[CaptionedImage, SceneGraph]]:
    parser = Parser()
    for start in range(0, len(records), _PARSE_BATCH_SIZE):
        batch = [
            (record, caption) for record in records[start : start + _PARSE_BATCH_SIZE] for caption in record.captions
        ]
        graphs = parser.parse([caption.text for _, caption in batch])
        yield from zip((record for record, _ in batch), graphs, strict=True)


def _iter_attribute_pairs(graph: SceneGraph) -> Iterator[tuple[str, str, str | None]]:
    """Yield (attribute, singular noun, plural noun or None) for each known attribute that is not negated."""
    for attribute in graph.attributes:
        entity = graph.entities[attribute.owner]
        name = _CANONICAL_ATTRIBUTES.get(attribute.name.rpartition(" ")[2])  # The last word: "light blue" is blue.
        tag = graph.tags[entity.stop - 1]
        if name and tag.startswith("NN") and not attribute.negated and not entity.negated:
            is_plural = tag.endswith("S")
            noun = singularize(entity.name) if is_plural else entity.name
            if noun not in _PERSON_NOUNS:
                yield name, _CANONICAL_NOUNS.get(noun, noun), entity.name if is_plural else None
