"""The parser as the spaCy pipeline component "structclip_parser"."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from structclip.graphs.graph import Attribute, Entity, Relation, SceneGraph
from structclip.graphs.parser import DEFAULT_WEIGHTS_DIRECTORY, Parser

SPANS_KEY = "scene_graph"
# The graph is stored as JSON, because `Doc.to_bytes` and `n_process` serialize user data with msgpack.
_USER_DATA_KEY = "structclip.scene_graph"


class SceneGraphComponent:
    """Sets `doc._.scene_graph`, and `doc.spans["scene_graph"]` with labels OBJECT, ATTRIBUTE and RELATION."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        Doc.set_extension("scene_graph", getter=_get_scene_graph, force=True)

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 256) -> Iterator[Doc]:
        """Annotate `docs`, parsing `batch_size` of them at a time."""
        for batch in minibatch(docs, batch_size):
            for doc, graph in zip(batch, self._parser.parse([doc.text for doc in batch]), strict=True):
                doc.user_data[_USER_DATA_KEY] = json.dumps(asdict(graph))
                spans = {(*graph.span(entity), "OBJECT") for entity in graph.entities}
                spans |= {(*graph.span(attribute), "ATTRIBUTE") for attribute in graph.attributes}
                spans |= {(*graph.span(relation), "RELATION") for relation in graph.relations}
                doc.spans[SPANS_KEY] = [
                    doc.char_span(start, stop, label, alignment_mode="expand")
                    for start, stop, label in sorted(spans)
                    if start < stop
                ]
                yield doc

    def to_disk(self, path: Path, exclude: Iterable[str] = ()) -> None:
        """Save the parser in the directory `path`, for `Language.to_disk`."""
        self._parser.save(path)

    def from_disk(self, path: Path, exclude: Iterable[str] = ()) -> SceneGraphComponent:
        """Load the parser from the directory `path`, for `spacy.load`."""
        self._parser = Parser(path)
        return self


@Language.factory("structclip_parser", default_config={"directory": None}, assigns=["doc._.scene_graph", "doc.spans"])
def create_component(nlp: Language, name: str, directory: str | None) -> SceneGraphComponent:
    """Build the component from the parser in `directory`, or from the packaged weights if it is None."""
    return SceneGraphComponent(Parser(directory or DEFAULT_WEIGHTS_DIRECTORY))


def _get_scene_graph(doc: Doc) -> SceneGraph | None:
    stored = doc.user_data.get(_USER_DATA_KEY)
    return None if stored is None else _deserialize_graph(json.loads(stored))


def _deserialize_graph(fields: dict[str, Any]) -> SceneGraph:
    for key, element_type in (("entities", Entity), ("attributes", Attribute), ("relations", Relation)):
        fields[key] = [element_type(*values) for values in fields[key]]
    fields["entities"] = [entity._replace(count=entity.count and tuple(entity.count)) for entity in fields["entities"]]
    for key in ("offsets", "negated_spans", "alternatives"):
        fields[key] = [tuple(span) for span in fields[key]]
    fields["sentences"] = [(offset, _deserialize_graph(graph)) for offset, graph in fields["sentences"]]
    return SceneGraph(**fields)
