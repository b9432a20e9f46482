"""The bodies of the HTTP API's requests and responses, and their limits."""

from __future__ import annotations

from typing import Annotated, Any, Self

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, model_validator

from structclip.config.settings import Scoring

MAX_BODY_BYTES = 32 * 2**20
MAX_TEXTS, MAX_TEXT_CHARACTERS = 256, 2000
MAX_IMAGES = 32
MAX_RESULTS, MAX_RERANKED_IDS = 100, 1000
THUMBNAIL_SIZE, MAX_THUMBNAIL_SIZE = 512, 1600

Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]
Texts = Annotated[list[Text], Field(max_length=MAX_TEXTS, fail_fast=True)]
EncodedImage = Annotated[Base64Bytes, Field(description="An image file's bytes in base64.")]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def _check_exactly_one(self, *names: str) -> Self:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"give exactly one of {' and '.join(names)}")
        return self


class EmbedRequest(_Request):
    texts: Texts | None = None
    images: Annotated[list[EncodedImage], Field(max_length=MAX_IMAGES, fail_fast=True)] | None = None

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        return self._check_exactly_one("texts", "images")


class EmbedResponse(BaseModel):
    embeddings: list[list[float]] = Field(description="A unit vector for each input, in order.")


class ScoreRequest(_Request):
    image: EncodedImage
    texts: Texts


class ScoreResponse(BaseModel):
    scores: list[float] = Field(description="A score for each text, in order.")


class ThumbnailRequest(_Request):
    image: EncodedImage


class _RankingRequest(_Request):
    filter: dict[str, Any] | None = Field(None, description='Such as {"color": ["red", "blue"], "price": {"lt": 20}}.')
    min_score: float | None = Field(None, allow_inf_nan=False, description="Omit results with a lower score.")
    scoring: Scoring | None = Field(None, description="The default is the server's.")
    locate: bool = Field(False, description="Also say where each entity of the query is in each result.")


class SearchRequest(_RankingRequest):
    query: Text | None = None
    image: EncodedImage | None = None
    top: int = Field(10, ge=1, le=MAX_RESULTS)
    offset: int = Field(0, ge=0, description="The number of results on earlier pages.")
    baseline: bool = Field(False, description="Search with the baseline model instead.")


class RerankRequest(_RankingRequest):
    query: Text
    ids: list[Text | int] = Field(max_length=MAX_RERANKED_IDS, fail_fast=True)


class Entity(BaseModel):
    """`x` and `y` are its center, and `attention` is [rows][columns], both over the whole photograph."""

    name: str
    negated: bool
    found: bool
    probability: float
    x: float
    y: float
    attention: list[list[float]]


class Result(BaseModel):
    id: str
    image: str = Field(description="The file's path.")
    score: float
    probability: float | None = Field(description="That the photograph shows the query, or null for a cosine.")
    is_match: bool
    columns: dict[str, Any] = Field(description="Its cells in the catalog.")
    thumbnail: str = Field(description="The URL of a JPEG, relative to the server's root.")
    entities: list[Entity]


class SearchResponse(BaseModel):
    results: list[Result]
    no_match: bool = Field(description="No candidate shows the query: the results are only the nearest images.")
    has_more: bool
    unknown_ids: list[str] = Field(description="The ids given to /rerank that the index doesn't have.")


class HealthResponse(BaseModel):
    status: str = "ok"
    model: str
    scoring: str
    embedding_dim: int
    resize_mode: str = Field(description="How the tower's input is made: shortest (a center crop), longest or squash.")
    images: int | None = Field(description="The size of the index, or null without one.")
    baseline: str | None
