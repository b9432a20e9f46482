"""Readers, which build a Benchmark from its files as they are published."""
