"""Rebuilds the parser's weights: `python -m tools.parser --help`."""
