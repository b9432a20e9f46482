"""The stages: prepare, train and evaluate."""
