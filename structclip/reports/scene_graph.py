"""A scene graph laid out in three columns: relations, objects, attributes."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from statistics import mean

from structclip.evaluation.results import CaseText

WIDTH, ROW_HEIGHT, NODE_HEIGHT = 340, 36, 24
CHARACTER_WIDTH, MAX_LINE_LENGTH = 6.2, 14
COLUMN_X = {"relation": 52, "object": 172, "attribute": 288}
_ATTRIBUTE_PREFIXES = {"is": "", "is not": "not "}


@dataclass(frozen=True)
class Node:
    kind: str
    text: str
    y: float
    changed: bool = False

    @property
    def lines(self) -> list[str]:
        return textwrap.wrap(self.text, MAX_LINE_LENGTH, max_lines=2, placeholder="…") or [""]

    @property
    def x(self) -> float:
        return COLUMN_X[self.kind]

    @property
    def width(self) -> float:
        return round(14 + CHARACTER_WIDTH * max(map(len, self.lines)), 1)

    @property
    def height(self) -> float:
        return NODE_HEIGHT + 7 * (len(self.lines) - 1)


@dataclass(frozen=True)
class Edge:
    path: str
    has_arrow: bool
    changed: bool


@dataclass(frozen=True)
class GraphLayout:
    nodes: list[Node]
    edges: list[Edge]
    height: float
    width: float = WIDTH


def build_graph_layout(graph: CaseText, other: CaseText) -> GraphLayout:
    """Return the SVG coordinates of `graph`. Triples that `other` lacks are marked as changed."""
    triples = list(dict.fromkeys(graph.triples))
    relations = [triple for triple in triples if triple[1] not in _ATTRIBUTE_PREFIXES]
    names = [*graph.objects, *(head for head, _, _ in triples), *(tail for _, _, tail in relations)]
    nodes, edges, objects, row_count = [], [], {}, 0
    for name in dict.fromkeys(names):
        attributes = [triple for triple in triples if triple[0] == name and triple[1] in _ATTRIBUTE_PREFIXES]
        object_row_count = max(1, len(attributes))
        objects[name] = Node("object", name, ROW_HEIGHT * (row_count + object_row_count / 2))
        for row, triple in enumerate(attributes, start=row_count):
            text = _ATTRIBUTE_PREFIXES[triple[1]] + triple[2]
            nodes.append(Node("attribute", text, ROW_HEIGHT * (row + 0.5), triple not in other.triples))
            edges.append(Edge(_build_edge_path(objects[name], nodes[-1]), False, nodes[-1].changed))
        row_count += object_row_count

    def get_midpoint_y(triple: tuple[str, str, str]) -> float:
        return mean((objects[triple[0]].y, objects[triple[2]].y))

    next_y = ROW_HEIGHT / 2
    for triple in sorted(relations, key=get_midpoint_y):
        head, tail = objects[triple[0]], objects[triple[2]]
        node = Node("relation", triple[1], max(next_y, get_midpoint_y(triple)), triple not in other.triples)
        nodes.append(node)
        # Each edge attaches to the relation on the side of its object, so that the two do not cross.
        offset = 4 if head.y <= tail.y else -4
        edges.append(Edge(_build_edge_path(head, node, offset, -offset), False, node.changed))
        edges.append(Edge(_build_edge_path(node, tail, offset, -offset), True, node.changed))
        next_y = node.y + ROW_HEIGHT
    return GraphLayout([*objects.values(), *nodes], edges, max(ROW_HEIGHT * row_count, next_y - ROW_HEIGHT / 2))


def _build_edge_path(start: Node, end: Node, start_offset: float = 0, end_offset: float = 0) -> str:
    direction = 1 if end.x > start.x else -1
    x1, x2 = start.x + direction * start.width / 2, end.x - direction * end.width / 2
    y1, y2, control_x = start.y + start_offset, end.y + end_offset, (x1 + x2) / 2
    return f"M{x1:.1f} {y1:.1f}C{control_x:.1f} {y1:.1f} {control_x:.1f} {y2:.1f} {x2:.1f} {y2:.1f}"
