"""Draw explanations of grounded scores: where each entity was found, and what each term added."""

from __future__ import annotations

import base64
import html
import io
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from structclip.errors import StructclipError, replace_control_characters

if TYPE_CHECKING:
    from structclip.inference.explanation import Explanation

EXPLANATION_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".html": "PNG"}
MAX_DRAWN_CAPTIONS = 32

# The Okabe-Ito colors, which people with color vision deficiencies can tell apart.
_ENTITY_COLORS = ("#e69f00", "#56b4e9", "#f0e442", "#cc79a7", "#00c48f", "#ffffff")
_GAIN_COLOR, _LOSS_COLOR, _TEXT_COLOR, _MUTED_COLOR = "#0072b2", "#d55e00", "#1a1a1a", "#6b6b6b"
_IMAGE_SIZE, _MARGIN, _LINE_HEIGHT, _PANEL_WIDTH, _BAR_WIDTH = 336, 16, 22, 1000, 70
_REPORT_IMAGE_SIZE = 224
_MAX_DRAWN_TERMS = 24
_MIN_BAR_RANGE = 0.03


def draw_entities(explanation: Explanation, size: int = _IMAGE_SIZE) -> Image.Image:
    """Return the image, within `size` pixels, with the first entities that were found outlined and named.

    An outline encloses the patches with at least half of the entity's highest attention.
    """
    image = ImageOps.contain(Image.fromarray(explanation.pixels), (size, size))
    size, height = image.size
    labels = []
    for entity, color in zip((e for e in explanation.entities if e.is_found), _ENTITY_COLORS, strict=False):
        attention = np.asarray(Image.fromarray(entity.attention).resize(image.size, Image.Resampling.BICUBIC))
        region = Image.fromarray((attention >= attention.max() / 2).astype(np.uint8) * 255)
        image.paste(color, mask=region.filter(ImageFilter.FIND_EDGES).filter(ImageFilter.MaxFilter(3)))
        y, x = divmod(int(attention.argmax()), size)
        labels.append((_shorten(f"{entity.name} {entity.probability:.0%}", 28), color, x, y))
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    boxes: list[tuple[float, float, float, float]] = []
    for text, color, x, y in labels:
        width = pen.textlength(text, font) + 8
        left, top = min(max(0, x - width / 2), size - width), min(max(0, y - 9), height - 18)
        for _ in boxes:
            if any(left < box[2] and box[0] < left + width and abs(top - box[1]) < 19 for box in boxes):
                top = (top + 19) % max(1, height - 18)
        boxes.append((left, top, left + width, top + 18))
        pen.rounded_rectangle(boxes[-1], 4, color)
        pen.text((left + 4, top + 9), text, _TEXT_COLOR, font, anchor="lm")
    return image


def encode_entity_drawing(explanation: Explanation) -> bytes:
    """Return `draw_entities` as a JPEG that is small enough to embed in a report many times."""
    buffer = io.BytesIO()
    draw_entities(explanation, _REPORT_IMAGE_SIZE).save(buffer, "JPEG", quality=75)
    return buffer.getvalue()


def validate_explanation_request(suffix: str, caption_count: int) -> None:
    """Raise a `StructclipError` unless `render_explanations` can draw `caption_count` captions in a `suffix` file."""
    if suffix.lower() not in EXPLANATION_FORMATS:
        raise StructclipError(f"the name of an explanation file must end in one of {', '.join(EXPLANATION_FORMATS)}")
    if caption_count > MAX_DRAWN_CAPTIONS:
        raise StructclipError(f"an explanation has at most {MAX_DRAWN_CAPTIONS} captions; got {caption_count}")


def render_explanations(explanations: Sequence[Explanation], suffix: str) -> bytes:
    """Return the content of a file with this `suffix` that has one panel for each of `explanations`."""
    validate_explanation_request(suffix, len(explanations))
    values = [abs(term.value) for explanation in explanations for term in explanation.terms]
    panels = [_draw_panel(explanation, max([_MIN_BAR_RANGE, *values])) for explanation in explanations]
    page, buffer = Image.fromarray(np.concatenate([np.asarray(panel) for panel in panels])), io.BytesIO()
    page.save(buffer, EXPLANATION_FORMATS[suffix.lower()])
    if suffix.lower() != ".html":
        return buffer.getvalue()
    description = html.escape("; ".join(f"{item.caption}: {item.score:.4f}" for item in explanations))
    image = f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'
    return f'<!doctype html><meta charset="utf-8"><title>Grounded scores</title>{image}\n'.encode(errors="replace")


def _draw_panel(explanation: Explanation, bar_range: float) -> Image.Image:
    image = draw_entities(explanation)
    title_lines = textwrap.wrap(replace_control_characters(explanation.caption), 64, max_lines=3, placeholder=" ...")
    terms = [
        (term.role, f"{_shorten(term.fact, 32)} ({term.probability:.0%})", term.value) for term in explanation.terms
    ]
    if omitted := terms[_MAX_DRAWN_TERMS:]:
        terms[_MAX_DRAWN_TERMS:] = [("", f"{len(omitted)} more terms", sum(value for _, _, value in omitted))]
    text_height = (len(title_lines) + len(terms) + 3) * _LINE_HEIGHT
    panel = Image.new("RGB", (_PANEL_WIDTH, max(image.height, text_height) + 2 * _MARGIN), "white")
    panel.paste(image, (_MARGIN, _MARGIN))
    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(14)
    left, y = _IMAGE_SIZE + 2 * _MARGIN, _MARGIN + _LINE_HEIGHT // 2
    for line in title_lines:
        pen.text((left, y), line, _TEXT_COLOR, ImageFont.load_default(18), anchor="lm")
        y += _LINE_HEIGHT
    axis = _PANEL_WIDTH - _MARGIN - _BAR_WIDTH
    rows = [("cosine", "", explanation.cosine), *terms, ("score", "", explanation.score)]
    for index, (role, fact, value) in enumerate(rows):
        y += _LINE_HEIGHT
        is_term = 0 < index < len(rows) - 1
        pen.text((left, y), role, _MUTED_COLOR if is_term else _TEXT_COLOR, font, anchor="lm")
        pen.text((left + 150, y), _shorten(fact, 40), _TEXT_COLOR, font, anchor="lm")
        pen.text((axis - _BAR_WIDTH - 8, y), f"{value:+.4f}" if is_term else f"{value:.4f}", _TEXT_COLOR, font, "rm")
        if is_term:
            start, stop = sorted((axis, axis + _BAR_WIDTH * max(-1, min(1, value / bar_range))))
            pen.rectangle((start, y - 6, stop, y + 6), _GAIN_COLOR if value >= 0 else _LOSS_COLOR)
    pen.line((left, y - _LINE_HEIGHT // 2, _PANEL_WIDTH - _MARGIN, y - _LINE_HEIGHT // 2), _MUTED_COLOR)
    return panel


def _shorten(text: str, length: int) -> str:
    text = " ".join(replace_control_characters(text).split())
    return text if len(text) <= length else text[: length - 3] + "..."
