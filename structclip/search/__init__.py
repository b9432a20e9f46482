"""Embed a catalog of images, keep the features in Parquet and LanceDB, and search them."""
