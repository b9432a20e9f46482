"""The routes of the HTTP API."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any, TypeVar
from urllib.parse import urlencode

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse

from structclip import __version__
from structclip.errors import StructclipError
from structclip.images import InvalidImageError
from structclip.search.filters import InvalidQueryError
from structclip.search.index import SearchIndex
from structclip.search.ranking import SearchResult, SearchResults
from structclip.serving import schemas
from structclip.serving.service import Service, render_jpeg

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")

_QUERY_IMAGE_SIZE = 336
_JPEG_ROUTE: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"image/jpeg": {}}}}}
_Result = TypeVar("_Result")
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}": (name, "text/javascript") for name in ("page.js", "filters.js", "results.js")},
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build_app(service: Service, allowed_hosts: Sequence[str] = LOOPBACK_HOSTS) -> FastAPI:
    """Return the API of `service`. Inference runs one request at a time.

    A Host header that is not in `allowed_hosts` is refused. That keeps another site's page, whose name was pointed at
    this machine, from reading the images.
    """
    app = FastAPI(
        title="structclip",
        version=__version__,
        docs=None,  # both viewers load their scripts from a CDN
        max_body_size=schemas.MAX_BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={RequestValidationError: _refuse_request, StructclipError: _report_error},
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts, www_redirect=False)
    model, global_model = service.model, service.model.with_scoring("global")
    # The allocator keeps each thread's peak, which for a thumbnail can be 400 MB.
    inference_pool, thumbnail_pool = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def run_inference(function: Callable[[], _Result]) -> _Result:
        return await asyncio.wrap_future(inference_pool.submit(function))

    def get_index(is_baseline: bool = False) -> SearchIndex:
        if service.index is None:
            raise HTTPException(404, "the server has no images: start it with --images or --index")
        if (index := service.baseline if is_baseline else service.index) is None:
            raise HTTPException(404, "the server was started with --baseline none")
        return index

    @app.post("/embed")
    async def embed(request: schemas.EmbedRequest) -> schemas.EmbedResponse:
        """Embed texts or images."""
        if (texts := request.texts) is not None:
            embeddings = await run_inference(lambda: global_model.encode_text(texts))
        else:
            embeddings = await run_inference(lambda: global_model.encode_image(request.images or []))
        return schemas.EmbedResponse(embeddings=embeddings.tolist())

    @app.post("/score")
    async def score(request: schemas.ScoreRequest) -> schemas.ScoreResponse:
        """Score an image against each text."""
        scores = await run_inference(lambda: model.score(request.image, request.texts))
        return schemas.ScoreResponse(scores=scores.tolist())

    @app.post("/search")
    async def search(request: schemas.SearchRequest) -> schemas.SearchResponse:
        """Find the images that match a text or an image best."""
        index, arguments = get_index(request.baseline), dict(request)
        del arguments["baseline"]
        return await run_inference(lambda: _build_response(index.search(**arguments)))

    @app.post("/rerank")
    async def rerank(request: schemas.RerankRequest) -> schemas.SearchResponse:
        """Sort the given ids of the index by how well they match a text."""
        return await run_inference(lambda: _build_response(get_index().rerank(**dict(request))))

    @app.get("/columns")
    def get_columns() -> dict[str, list[Any]]:
        """The columns that a filter can name, each with its distinct values if it has few."""
        return service.list_column_values()

    @app.get("/thumbnail", **_JPEG_ROUTE)
    async def get_thumbnail(
        row_id: str = Query(alias="id"),
        image: str | None = Query(None, description="The path of one of the id's photographs."),
        size: int = Query(schemas.THUMBNAIL_SIZE, ge=16, le=schemas.MAX_THUMBNAIL_SIZE),
    ) -> Response:
        """A reduced copy of an image of the index."""
        try:
            content = await asyncio.wrap_future(thumbnail_pool.submit(service.render_thumbnail, row_id, image, size))
        except InvalidImageError as error:
            raise HTTPException(404, f"the file has changed since it was indexed: {error}") from None
        if content is None:
            raise HTTPException(404, "the index has no image with this id")
        return Response(content, media_type="image/jpeg", headers=_SECURITY_HEADERS)

    @app.post("/thumbnail", **_JPEG_ROUTE)
    async def reduce_image(request: schemas.ThumbnailRequest) -> Response:
        """A copy of the given image that is small enough for a URL."""
        content = await asyncio.wrap_future(thumbnail_pool.submit(render_jpeg, request.image, _QUERY_IMAGE_SIZE))
        return Response(content, media_type="image/jpeg", headers=_SECURITY_HEADERS)

    @app.get("/health")
    def get_health() -> schemas.HealthResponse:
        """What the server has loaded. It answers while inference is running."""
        return schemas.HealthResponse(
            model=model.name,
            scoring=model.scoring if service.index is None else service.index.scoring,
            embedding_dim=model.backbone.embedding_dim,
            resize_mode=model.backbone.spec.preprocess["resize_mode"],
            images=None if service.index is None else len(service.index),
            baseline=None if service.baseline is None else service.baseline.model.name,
        )

    for url, (name, media_type) in _PAGE_FILES.items():
        _add_file_route(app, url, (resources.files(__package__) / "static" / name).read_bytes(), media_type)
    return app


def _add_file_route(app: FastAPI, url: str, content: bytes, media_type: str) -> None:
    app.get(url, include_in_schema=False)(lambda: Response(content, media_type=media_type, headers=_SECURITY_HEADERS))


def _build_response(results: SearchResults) -> schemas.SearchResponse:
    flags = {name: getattr(results, name) for name in ("no_match", "has_more", "unknown_ids")}
    return schemas.SearchResponse(results=[_build_result(result) for result in results], **flags)


def _build_result(result: SearchResult) -> schemas.Result:
    entities = [e.to_json() | {"attention": e.attention.tolist()} for e in result.entities]
    # With the hash, a replaced file has a new URL.
    query = urlencode({"id": result.id, "image": result.image, "hash": result.content_hash[:12]})
    return schemas.Result.model_validate(vars(result) | {"thumbnail": f"thumbnail?{query}", "entities": entities})


async def _refuse_request(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own response repeats the input, which can be megabytes or text that UTF-8 can't encode."""
    first = error.errors()[0]
    detail = f"{'.'.join(map(str, first['loc']))[:100]}: {first['msg']}"
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, 422)


async def _report_error(request: Request, error: StructclipError) -> Response:
    """An error that is not the request's, such as a corrupt index, is a 503."""
    status = 422 if isinstance(error, InvalidImageError | InvalidQueryError) else 503
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, status)
