"""Parses captions into scene graphs. Importing this package loads neither spaCy nor torch."""

from structclip.graphs.graph import Attribute, Entity, Relation, SceneGraph, Triple
from structclip.graphs.parser import Parser

__all__ = ["Attribute", "Entity", "Parser", "Relation", "SceneGraph", "Triple"]
