"""Store the features of a catalog's images, and search them."""

DEFAULT_CANDIDATE_COUNT = 500
