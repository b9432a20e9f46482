"""Load, run, search with and export a model."""
