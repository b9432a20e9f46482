"""Settings, and recipes that give them values."""
