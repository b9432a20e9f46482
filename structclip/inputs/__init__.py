"""The arrays that the model takes: images, packed tokens, triples and facts. Imports no torch."""
