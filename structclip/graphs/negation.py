"""Marks the scope of a sentence's negation cues in its graph.

Parsers of format 2 use the same scope, so a change to the `negated` flags needs a copy in `stored_formats`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from structclip.graphs.cues import CUE_WORDS, Cue
from structclip.graphs.english import (
    CLAUSE_BOUNDARIES,
    CONJUNCTIONS,
    COPULAS,
    PREPOSITIONS,
    RELATIVE_PRONOUNS,
    parse_word_set,
)
from structclip.graphs.graph import Attribute, Entity, Relation, SceneGraph, Span

_DEFINITE_DETERMINERS = parse_word_set("the his her its their this that these those")
_EXISTENCE_WORDS = parse_word_set(
    "present visible seen shown included pictured identified detected noted evident there"
)
_LIST_SEPARATORS = CONJUNCTIONS | {"nor"}


def restore_cues(graph: SceneGraph, affirmative: SceneGraph, indices: Sequence[int]) -> None:
    """Copy the elements of `affirmative` into `graph`, mapping word `i` of the former to word `indices[i]`."""

    def map_span(part: Entity | Attribute | Relation) -> dict[str, Any]:
        start = indices[part.start]
        return {"start": start, "stop": indices[part.stop - 1] + 1 if part.stop > part.start else start}

    tags = dict(zip(indices, affirmative.tags, strict=True))
    graph.tags = [tags.get(index, tag) for index, tag in enumerate(graph.tags or ["RB"] * len(graph.words))]
    graph.entities = [
        entity._replace(**map_span(entity), phrase_start=indices[entity.phrase_start])
        for entity in affirmative.entities
    ]
    graph.attributes = [attribute._replace(**map_span(attribute)) for attribute in affirmative.attributes]
    graph.relations = [relation._replace(**map_span(relation)) for relation in affirmative.relations]


def apply_negation(graph: SceneGraph, cues: Sequence[Cue]) -> None:
    """Set `negated_spans` and the `negated` flags of the one-sentence `graph`, in place."""
    absent_entities: set[int] = set()
    predicate_spans: list[Span] = []
    phrase_spans: list[Span] = []
    for cue in cues:
        if cue.is_nominal:
            entity_indices, stop = _find_noun_phrases(graph, cue.start, cue.stop)
            absent_entities.update(entity_indices)
            if not entity_indices:
                predicate_spans.append((cue.start, stop))  # "a white shirt, not a blue one"
            phrase_spans.append(_extend_span(graph, cue, _skip_complement(graph, stop)))
        elif (subject := _find_absent_subject(graph, cue)) is not None:
            absent_entities.add(subject)
            graph.attributes = [each for each in graph.attributes if not cue.start <= each.start <= cue.stop]
            start = graph.entities[subject].phrase_start
            phrase_spans.append((start, _find_clause_end(graph.words, cue.stop)))
        else:
            entity_indices, stop = _find_predicate(graph, cue)
            absent_entities.update(entity_indices)
            predicate_spans.append((cue.start, stop))
            phrase_spans.append(_extend_span(graph, cue, stop))

    def is_in_predicate(index: int) -> bool:
        return any(start <= index < stop for start, stop in predicate_spans)

    entities = graph.entities
    graph.entities = [entity._replace(negated=index in absent_entities) for index, entity in enumerate(entities)]
    # The attributes of an absent entity describe what is absent, so "without a yellow hat" does not deny "yellow".
    graph.attributes = [
        attribute._replace(
            negated=is_in_predicate(attribute.stop - 1) and not is_in_predicate(entities[attribute.owner].start)
        )
        for attribute in graph.attributes
    ]
    graph.relations = [
        relation._replace(
            negated=not absent_entities.isdisjoint((relation.head, relation.tail))
            or is_in_predicate(entities[max(relation.head, relation.tail)].start)
        )
        for relation in graph.relations
    ]
    merged_spans: list[Span] = []
    for start, stop in sorted(phrase_spans):
        if merged_spans and start <= merged_spans[-1][1]:
            start, previous_stop = merged_spans.pop()
            stop = max(stop, previous_stop)
        merged_spans.append((start, stop))
    graph.negated_spans = merged_spans


def _find_clause_end(words: Sequence[str], start: int) -> int:
    return next((index for index in range(start, len(words)) if words[index] in CLAUSE_BOUNDARIES), len(words))


def _find_noun_phrases(graph: SceneGraph, start: int, search_start: int) -> tuple[list[int], int]:
    """Return the entities of the noun phrase list that begins at word `start`, and the index at which it stops."""
    words, entities = graph.words, graph.entities
    first = next((index for index, entity in enumerate(entities) if entity.stop > start), None)
    if words[search_start - 1] in ("nothing", "nobody", "one"):
        return [first] if first is not None and entities[first].start < search_start else [], search_start
    gap = words[search_start : entities[first].phrase_start] if first is not None else ()
    if first is None or any(word in COPULAS or (word in PREPOSITIONS and word != "of") for word in gap):
        stop = search_start
        while stop < len(words) and words[stop] not in PREPOSITIONS | COPULAS | CLAUSE_BOUNDARIES:
            stop += 1
        return [], stop
    last = accepted = first
    while last + 1 < len(entities):
        following = entities[last + 1]
        gap = words[entities[last].stop : following.phrase_start]
        has_determiner = graph.tags[following.phrase_start] in ("DT", "CD", "PRP$")
        if not gap and has_determiner:
            break
        if gap and gap != ["of"] and not _LIST_SEPARATORS.issuperset(gap):
            break
        if gap and gap[-1] == "and" and not _is_last_conjunct(graph, last + 1, has_determiner):
            break
        last += 1
        # A comma continues the list only if a conjunction closes it: "no cars, buses or trucks".
        if gap != [","]:
            accepted = last
    return list(range(first, accepted + 1)), entities[accepted].stop


def _is_last_conjunct(graph: SceneGraph, index: int, has_determiner: bool) -> bool:
    """Return whether entity `index`, which follows "and", belongs to the negated list before it."""
    entity = graph.entities[index]
    previous = graph.entities[index - 1]
    is_bare = entity.phrase_start == entity.start and not has_determiner
    ends_clause = _find_clause_end(graph.words, entity.stop) == entity.stop
    # "without a hat and a scarf" negates both; "with no shirt and blue shorts" negates only the first.
    return (
        ends_clause and "no" not in graph.words[previous.phrase_start : previous.start] and (is_bare or has_determiner)
    )


def _skip_complement(graph: SceneGraph, stop: int) -> int:
    """Return the end of the words after `stop` that depend on an absent entity: "on", "in it", "is visible"."""
    following = [*graph.words[stop : stop + 3], "", ""]
    if following[0] in PREPOSITIONS and following[1] in ("it", "them", "sight", "view"):
        return stop + 2
    if following[0] in ("on", "inside", "outside", "aboard", "nearby") and (
        not following[1] or following[1] in CLAUSE_BOUNDARIES or graph.tags[stop + 1][0] == "V"
    ):
        return stop + 1
    copula_count = following[0] in COPULAS
    return stop + copula_count + 1 if following[copula_count] in _EXISTENCE_WORDS | {"around"} else stop


def _find_absent_subject(graph: SceneGraph, cue: Cue) -> int | None:
    """Return the subject of "is not visible" or "is absent", or None for any other predicate."""
    following = [word for word in graph.words[cue.stop : cue.stop + 2] if word != "be"][:1]
    if cue.replacement != "visible" and _EXISTENCE_WORDS.isdisjoint(following):
        return None
    return next((index for index, entity in enumerate(graph.entities) if 0 <= cue.start - entity.stop <= 1), None)


def _find_predicate(graph: SceneGraph, cue: Cue) -> tuple[list[int], int]:
    """Return the entities that the predicate after `cue` states to be absent, and the index at which it stops."""
    words = graph.words
    end = _find_clause_end(words, cue.stop)
    # In "a child who is not smiling holds a ball", the next finite verb is outside the negation.
    end = next(
        (index for index in range(cue.stop + 1, end) if graph.tags[index] == "VBZ" or words[index] == "are"), end
    )
    entity = next((entity for entity in graph.entities if cue.stop <= entity.start and entity.phrase_start < end), None)
    if entity is None:
        return [], end
    link = words[cue.stop : entity.phrase_start]
    adjective_stop = max(
        (each.stop for each in graph.attributes if cue.stop < each.stop <= entity.phrase_start), default=0
    )
    if adjective_stop and graph.tags[adjective_stop - 1] == "JJ":
        return [], adjective_stop  # "a shirt that is not red on a hanger"
    entity_indices, stop = _find_noun_phrases(graph, entity.start, entity.start + 1)
    # "not wearing a hat" states that there is no hat; "not on the bed" does not state that there is no bed.
    is_absent = (PREPOSITIONS - {"with"}).isdisjoint(link) and words[entity.phrase_start] not in _DEFINITE_DETERMINERS
    entity_indices = entity_indices if is_absent else []
    if stop + 1 < end and words[stop] in ("or", "nor"):  # "not eating pizza or drinking milk"
        further_indices, stop = _find_predicate(graph, cue._replace(stop=stop + 1))
        entity_indices += further_indices
    return entity_indices, stop


def _extend_span(graph: SceneGraph, cue: Cue, stop: int) -> Span:
    """Return the span from `cue` to `stop`, widened so that the words outside it remain a grammatical caption."""
    words, start = graph.words, cue.start
    following = words[stop] if stop < len(words) else ""
    if (
        following in ("but", "and")
        and stop + 1 < len(words)
        and start
        and words[start - 1] in COPULAS | {"with", "has"}
    ):
        is_parallel = graph.tags[stop + 1] not in ("VBZ", "VBP") and (cue.is_nominal or graph.tags[stop + 1] != "DT")
        if is_parallel and words[stop + 1] not in CUE_WORDS:
            return start, stop + 1  # "is [not red but] blue", "with [no shirt and] blue shorts"
    if start > 1 and words[start - 1] == "," and cue.replacement == "with" and not following:
        return start - 1, stop  # "a dog is there[, without a leash]"
    floor = max((entity.stop for entity in graph.entities if entity.stop <= start), default=0)
    linking_words = COPULAS | RELATIVE_PRONOUNS | {"there", "'s", "but", "and", ",", "with", "has", "have", "while"}
    is_object = cue.is_nominal and cue.replacement not in ("with", "has")
    while start > floor and (
        words[start - 1] in linking_words
        or (is_object and (graph.tags[start - 1][0] == "V" or words[start - 1] == "of"))
    ):
        start -= 1
    if not start and stop < len(words):
        # The absent entity is the subject, so only the noun phrase after its predicate remains: "the beach".
        return 0, next((entity.phrase_start for entity in graph.entities if entity.phrase_start >= stop), len(words))
    if following in ("but", "and") and stop + 1 < len(words) and graph.tags[stop + 1] in ("VBZ", "VBP"):
        stop += 1
    return start, stop + (words[start] == following == ",")
