"""The routes of the HTTP API."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from importlib import resources
from typing import TypeVar
from urllib.parse import urlencode

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse

from structclip import __version__
from structclip.images import InvalidImageError
from structclip.search.searcher import SearchResult
from structclip.serving import schemas
from structclip.serving.service import Service

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")

_Result = TypeVar("_Result")
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build_app(service: Service, executor: Executor, allowed_hosts: Sequence[str] = LOOPBACK_HOSTS) -> FastAPI:
    """Return the API of `service`. `executor` runs all inference, one call at a time.

    A Host header that is not in `allowed_hosts` is refused. That keeps another site's page, whose name was pointed at
    this machine, from reading the images.
    """
    app = FastAPI(
        title="structclip",
        version=__version__,
        docs_url=None,  # both viewers load their scripts from a CDN
        redoc_url=None,
        max_body_size=schemas.MAX_BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={RequestValidationError: _refuse_request, InvalidImageError: _refuse_image},
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts, www_redirect=False)
    model, global_model = service.model, service.model.with_scoring("global")

    async def run_inference(function: Callable[[], _Result]) -> _Result:
        return await asyncio.wrap_future(executor.submit(function))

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
        if not service.searcher:
            raise HTTPException(404, "the server has no images: start it with --images or --index")
        if not (searcher := service.baseline if request.baseline else service.searcher):
            raise HTTPException(404, "the server was started with --baseline none")
        if (query := request.query) is not None:
            results = await run_inference(lambda: searcher.search_text(query, request.top, request.locate))
        else:
            results = await run_inference(lambda: searcher.search_image(request.image or b"", request.top))
        return schemas.SearchResponse(results=[_build_match(result) for result in results])

    @app.get("/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
    def get_thumbnail(image_id: str = Query(alias="id")) -> Response:
        """A reduced copy of an image of the index."""
        try:
            if (thumbnail := service.render_thumbnail(image_id)) is None:
                raise HTTPException(404, "the index has no image with this id")
        except InvalidImageError as error:
            raise HTTPException(404, f"the file has changed since it was indexed: {error}") from None
        return Response(thumbnail, media_type="image/jpeg", headers=_SECURITY_HEADERS)

    @app.get("/health")
    def get_health() -> schemas.HealthResponse:
        """What the server has loaded. It answers while inference is running."""
        return schemas.HealthResponse(
            model=model.name,
            scoring=model.scoring,
            embedding_dim=model.backbone.embedding_dim,
            resize_mode=model.backbone.spec.preprocess["resize_mode"],
            images=len(service.searcher.index) if service.searcher else None,
            baseline=service.baseline.model.name if service.baseline else None,
        )

    for url, (name, media_type) in _PAGE_FILES.items():
        _add_file_route(app, url, (resources.files(__package__) / "static" / name).read_bytes(), media_type)
    return app


def _add_file_route(app: FastAPI, url: str, content: bytes, media_type: str) -> None:
    app.get(url, include_in_schema=False)(lambda: Response(content, media_type=media_type, headers=_SECURITY_HEADERS))


def _build_match(result: SearchResult) -> schemas.Match:
    entities = [schemas.Entity(**e.to_json(), attention=e.attention.tolist()) for e in result.entities]
    thumbnail = f"thumbnail?{urlencode({'id': result.id})}"
    return schemas.Match(id=result.id, image=result.path, score=result.score, thumbnail=thumbnail, entities=entities)


async def _refuse_request(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own response repeats the input, which can be megabytes or text that UTF-8 can't encode."""
    first = error.errors()[0]
    detail = f"{'.'.join(map(str, first['loc']))[:100]}: {first['msg']}"
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, 422)


async def _refuse_image(request: Request, error: InvalidImageError) -> Response:
    return JSONResponse({"detail": str(error)}, 422)
