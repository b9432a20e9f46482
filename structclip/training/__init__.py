"""The training loop and its parts. Nothing here imports Ray or MLflow."""
