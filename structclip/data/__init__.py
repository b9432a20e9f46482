"""From shards to training batches. Imports no torch, so Ray Data tasks start quickly."""
