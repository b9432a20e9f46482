"""Hard negatives and positives of captions. Importing this package loads neither spaCy nor torch."""

from structclip.negatives.custom import CustomNegative
from structclip.negatives.kinds import NEGATIVE_KINDS, SEMANTIC_KINDS, SWAP_KINDS
from structclip.negatives.rewriter import Rewrite, Rewriter

__all__ = ["NEGATIVE_KINDS", "SEMANTIC_KINDS", "SWAP_KINDS", "CustomNegative", "Rewrite", "Rewriter"]
