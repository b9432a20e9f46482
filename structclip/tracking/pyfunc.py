"""The model that `mlflow models serve` runs. A request brings an image's bytes, never a path on the server."""

from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc.model import PythonModel

import structclip
from structclip.images import ImageFile, InvalidImageError

_build_bad_request = mlflow.MlflowException.invalid_parameter_value


class ServedModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self._model = structclip.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Embed the columns that are given, and score each row's pair if both are."""
        if "image" not in model_input and "caption" not in model_input:
            raise _build_bad_request("the request has no known field: give caption, image (in base64) or both")
        columns = {}
        if "image" in model_input:
            files = [ImageFile(f"image {row}", data=data) for row, data in enumerate(model_input["image"])]
            try:
                images = self._model.extract_image_features(files)
            except InvalidImageError as error:
                raise _build_bad_request(str(error)) from error
            columns["image_embedding"] = images.embeddings
        if "caption" in model_input:
            if model_input["caption"].isna().any():
                raise _build_bad_request("give a caption in every row, or in none")
            columns["text_embedding"] = self._model.encode_text(model_input["caption"])
        if len(columns) == 2:
            texts = self._model.extract_text_features(model_input["caption"])
            columns["score"] = self._model.compute_similarity(images, texts, paired=True)
        return pd.DataFrame({name: values.tolist() for name, values in columns.items()})


mlflow.models.set_model(ServedModel())
