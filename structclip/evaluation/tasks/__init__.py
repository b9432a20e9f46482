"""Tasks, which turn similarities into per-item scores. One task serves every benchmark of its kind."""
