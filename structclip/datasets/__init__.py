"""Datasets that structclip provides: downloads and synthetic scenes."""
