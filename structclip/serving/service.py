"""The loaded models and indexes behind the HTTP API."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from structclip.images import ImageFile, decode_image
from structclip.inference.model import InferenceModel
from structclip.search.index import ImageIndex
from structclip.search.searcher import DEFAULT_CANDIDATE_COUNT, Searcher
from structclip.serving.baseline import build_baseline_searcher, load_baseline
from structclip.serving.half_precision import use_half_precision
from structclip.serving.image_paths import PathResolver
from structclip.storage import StoragePath

THUMBNAIL_SIZE = 512
_WARM_UP_QUERY = "a red cup on a table"


@dataclass
class Service:
    """`searcher` is None if the server has no images, and `baseline` also if it has no model to compare with."""

    model: InferenceModel
    searcher: Searcher | None
    baseline: Searcher | None
    resolver: PathResolver

    def warm_up(self) -> None:
        """Load the tokenizers, the parser and the vector indexes, which the first request would otherwise wait for."""
        self.model.score(Image.new("RGB", (8, 8)), _WARM_UP_QUERY)
        for searcher in filter(None, (self.searcher, self.baseline)):
            searcher.index.prewarm()
            searcher.search_text("", 1)

    def render_thumbnail(self, image_id: str) -> bytes | None:
        """Return a JPEG of the image `image_id`, or None if the index doesn't have it. Raises InvalidImageError."""
        if not self.searcher or not (path := self.searcher.index.find_path(image_id)):
            return None
        # Encoded again, so that a browser can show every format and never gets a file's own bytes or metadata.
        image = decode_image(ImageFile(image_id, self.resolver.resolve(path)).read(), THUMBNAIL_SIZE * 2 // 3)
        image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        return buffer.getvalue()


def build_service(
    model: InferenceModel,
    address: str,
    load_index: Callable[[InferenceModel], ImageIndex] | None = None,
    baseline: str | None = None,
    candidate_count: int = DEFAULT_CANDIDATE_COUNT,
    half_precision: bool = True,
    image_root: StoragePath | None = None,
) -> Service:
    """Return a warm service for `model`, which was loaded from `address`.

    Args:
        load_index: returns the index to search for a model.
        baseline: the address of the model to compare with, or "none". The default is the starting weights.
        candidate_count: the number of images that are reranked.
        half_precision: whether to call `use_half_precision` on `model`.
        image_root: a path whose credentials open the images in its bucket.
    """
    service = Service(model, None, None, PathResolver(image_root))
    if load_index:
        baseline_model = None if baseline == "none" else load_baseline(model, address, baseline)
        service.searcher = Searcher(model, load_index(model), candidate_count)
        if baseline_model:
            service.baseline = build_baseline_searcher(baseline_model, service.searcher.index, service.resolver)
    if half_precision:
        use_half_precision(model)
    service.warm_up()
    return service
