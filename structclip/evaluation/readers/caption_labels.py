"""Labels from the scene graphs of captions: which images have an object, an attribute, a count or a relation."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from structclip.evaluation.benchmark import factorize
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.prompts import NUMBER_WORDS, add_article, is_countable
from structclip.evaluation.similarity_matrix import iter_slices
from structclip.graphs import Parser, Relation, SceneGraph, Triple
from structclip.graphs.english import PREPOSITIONS
from structclip.negatives.inflection import inflect_verb, singularize
from structclip.sources import CaptionedImage

_PARSE_BATCH_SIZE = 4096

# These tables are separate from the training lexicon, so that a change to the negatives does not change a benchmark.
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
    "motorcycle/motorbike television/tv refrigerator/fridge counter/countertop cup/mug racket/racquet "
    "person/baby/boy/child/girl/guy/kid/lady/man/people/woman"
)


def _map_to_canonical(words: str) -> dict[str, str]:
    return {word: synonyms.partition("/")[0] for synonyms in words.split() for word in synonyms.split("/")}


_CANONICAL_NOUNS = _map_to_canonical(_NOUN_SYNONYMS)
_CANONICAL_ATTRIBUTES = _map_to_canonical(" ".join(group for groups in _ATTRIBUTE_GROUPS.values() for group in groups))
SPLIT_AND_GROUP_BY_ATTRIBUTE = {
    attribute: (split, group)
    for split, groups in _ATTRIBUTE_GROUPS.items()
    for group in groups
    for attribute in _map_to_canonical(group).values()
}


class CaptionLabels:
    """The indices into `regions` of the images whose captions affirm each label. Nouns are canonical and singular."""

    def __init__(self, records: Sequence[CaptionedImage]) -> None:
        self.regions, image_indices = factorize(ImageRegion(record.image) for record in records)
        self.images_by_noun: dict[str, set[int]] = defaultdict(set)
        self.images_by_attribute_pair: dict[tuple[str, str], set[int]] = defaultdict(set)
        self.images_by_count: dict[tuple[str, str], set[int]] = defaultdict(set)
        self.images_by_triple: dict[Triple, set[int]] = defaultdict(set)
        self._plural_forms: dict[tuple[str, bool], Counter[str | None]] = defaultdict(Counter)
        texts, parser = [caption.text for record in records for caption in record.captions], Parser()
        image_indices = image_indices.repeat([len(record.captions) for record in records])
        for batch in iter_slices(len(texts), _PARSE_BATCH_SIZE):
            for image_index, graph in zip(image_indices[batch].tolist(), parser.parse(texts[batch]), strict=True):
                self._add_graph(image_index, graph)

    def format_phrase(self, noun: str, attribute: str = "") -> str:
        """Return the noun phrase in the number that the captions use most: "blue jeans", but "a blue shirt"."""
        [(plural_form, _)] = self._plural_forms[noun, bool(attribute)].most_common(1)
        return f"{attribute} {plural_form}".strip() if plural_form else add_article(f"{attribute} {noun}".strip())

    def _add_graph(self, image_index: int, graph: SceneGraph) -> None:
        nouns, plural_forms = {}, {}
        for index, entity in enumerate(graph.entities):
            tag = graph.tags[entity.stop - 1]
            if tag.startswith("NN") and not entity.negated:
                singular = singularize(entity.name) if tag.endswith("S") else entity.name
                nouns[index] = noun = _CANONICAL_NOUNS.get(singular, singular)
                plural_forms[index] = entity.name if tag.endswith("S") and noun != "person" else None
                self.images_by_noun[noun].add(image_index)
                self._plural_forms[noun, False][plural_forms[index]] += 1
                low, high = entity.count or (0, None)
                # "Two girls" need not be all the people in the image.
                if low == high and low in NUMBER_WORDS and noun != "person" and is_countable(noun):
                    self.images_by_count[NUMBER_WORDS[low], noun].add(image_index)
        for attribute in graph.attributes:
            # A person's color is ethnicity or clothing, and a size is age.
            if attribute.negated or (noun := nouns.get(attribute.owner, "")) in ("", "person"):
                continue
            if name := _CANONICAL_ATTRIBUTES.get(attribute.name.rpartition(" ")[2]):  # "light blue" is blue.
                self.images_by_attribute_pair[name, noun].add(image_index)
                self._plural_forms[noun, True][plural_forms[attribute.owner]] += 1
        for relation in graph.relations:
            if {relation.head, relation.tail} <= nouns.keys() and (name := _format_relation(graph, relation)):
                self.images_by_triple[nouns[relation.head], name, nouns[relation.tail]].add(image_index)


def _format_relation(graph: SceneGraph, relation: Relation) -> str | None:
    """Return the relation as it follows a noun in a query, such as "sitting on", or None unless it is stated."""
    tags = graph.tags[relation.start : relation.stop]
    first_word, space, rest = relation.name.partition(" ")
    if relation.negated or not tags or first_word in ("have", "be", "of"):
        return None
    if first_word in PREPOSITIONS:
        return relation.name
    if tags[0] == "VBN":
        return " ".join(graph.words[relation.start : relation.stop])
    is_verb = tags[0].startswith("VB") or first_word != graph.words[relation.start]  # "in a hat" is "wear".
    return inflect_verb(first_word, "VBG") + space + rest if is_verb else relation.name
