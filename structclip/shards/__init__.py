"""Prepared training data: Parquet shards and their manifest."""
