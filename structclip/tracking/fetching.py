"""Download a model from MLflow. Loading a model imports this module, so it imports nothing above storage."""

import mlflow

from structclip.credentials import redact_uri
from structclip.errors import StructclipError
from structclip.storage import create_temp_directory


def fetch_model(uri: str) -> str:
    """Download the model at an MLflow `uri`, and return its local directory."""
    try:
        return mlflow.artifacts.download_artifacts(uri, dst_path=str(create_temp_directory()))
    except (mlflow.MlflowException, OSError) as error:
        cause = getattr(error, "error_code", type(error).__name__)
        raise StructclipError(
            f"cannot fetch {redact_uri(uri)} ({cause}): set MLFLOW_TRACKING_URI to the store that has it"
        ) from None
