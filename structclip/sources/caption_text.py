"""Extract caption strings from table cells, and normalize them."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress

from ftfy import fixes

from structclip.images.files import has_image_suffix
from structclip.warning_filters import ignore_warnings

MAX_CAPTION_CHARACTERS = 2000
CAPTION_TOO_LONG = f"the caption is longer than {MAX_CAPTION_CHARACTERS} characters"
CAPTION_EMPTY = "the caption is empty"
CAPTION_IS_FILE_NAME = "the caption is a file name: choose another column with --caption-column"
_MAX_CELL_CHARACTERS = 100 * MAX_CAPTION_CHARACTERS

_STRING_LITERAL = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
# NumPy prints an array without commas, and Python would concatenate its adjacent string literals.
_NUMPY_ARRAY = re.compile(rf"\[(?:\s*(?:{_STRING_LITERAL.pattern}))++\s*\]")
_NUMPY_REPR = re.compile(r"array\((\[.*\])(?:,\s*dtype=[^()]*)?\)", re.DOTALL)

_BLOCK_TAGS = (
    *("p", "div", "br", "hr", "ul", "ol", "li", "dl", "dt", "dd", "table", "tr", "td", "th", "blockquote", "pre"),
    *("section", "article", "figure", "figcaption", "h1", "h2", "h3", "h4", "h5", "h6"),
)
_INLINE_TAGS = ("a", "b", "i", "u", "em", "strong", "span", "font", "small", "sub", "sup", "code", "style", "script")
# Other text in angle brackets, such as "size <S>" or CC12M's "<PERSON>", is not markup.
_HTML_TAG = re.compile(
    rf"</(?:{'|'.join(_BLOCK_TAGS + _INLINE_TAGS)})\s*>|<(?:{'|'.join(_BLOCK_TAGS)})\s*/?>"
    rf"|<(?:img|meta|{'|'.join(_BLOCK_TAGS + _INLINE_TAGS)})\s+[\w-]+=[\"']",
    re.IGNORECASE,
)
_ASSISTANT_ROLES = ("gpt", "assistant", "model")


def parse_list_cell(cell: object) -> list[object]:
    """Return the values in `cell`: one value, a list, or a string with a list in JSON, Python or NumPy syntax."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else [] if cell is None else [cell]
    text = cell.strip()
    if not text.startswith(("[", "array([")) or len(text) > _MAX_CELL_CHARACTERS:
        return [cell]
    if match := _NUMPY_REPR.fullmatch(text):
        text = match[1]
    if _NUMPY_ARRAY.fullmatch(text):
        text = f"[{', '.join(_STRING_LITERAL.findall(text))}]"
    ignore_warnings("<unknown>")  # ast.literal_eval reports invalid escape sequences under this module name.
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            items = parse(text)
            if isinstance(items, list) and all(isinstance(item, str | list | dict | None) for item in items):
                return items
    return [cell]


def extract_answers(values: list[object]) -> list[object] | None:
    """Return the assistant's turns if `values` is a LLaVA or chat-message conversation, and otherwise None."""
    turns = [value for value in values if isinstance(value, dict) and ("from" in value or "role" in value)]
    if not turns or len(turns) < len(values):
        return None
    answers = []
    for turn in turns:
        if str(turn.get("from", turn.get("role"))).lower() in _ASSISTANT_ROLES:
            content = turn.get("value", turn.get("content"))
            if isinstance(content, list):
                content = " ".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
            answers.append(content.replace("<image>", " ") if isinstance(content, str) else content)
    return answers


def normalize_caption(value: object) -> str | None:
    """Return `value` as one line without HTML or control characters; "" if it is empty, and None if it is not text."""
    if not isinstance(value, str):
        if isinstance(value, dict):
            value = value.get("raw", value.get("caption", value.get("text", value)))
        if value is None or value != value:  # pandas writes an empty cell as NaN.
            return ""
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return None
        value = str(value)
    if "<" in value and len(value) <= _MAX_CELL_CHARACTERS and _HTML_TAG.search(value):
        value = _extract_html_text(value)
    elif "&" in value:
        value = fixes.unescape_html(value)
    text = " ".join(value.split())
    if not text.isprintable():
        # JSON can encode an unpaired surrogate, which UTF-8 cannot.
        text = fixes.fix_surrogates(fixes.remove_terminal_escapes(text.strip("\0")))
        return None if "\0" in text else " ".join(fixes.remove_control_chars(text).split())
    return text


def validate_caption(text: str | None) -> str | None:
    """Return the reason why `text`, a result of normalize_caption, is unusable, or None if it is usable."""
    if text is None:
        return "the caption is not text"
    if not text:
        return CAPTION_EMPTY
    return CAPTION_TOO_LONG if len(text) > MAX_CAPTION_CHARACTERS else None


def is_file_name(text: str, image_path: str) -> bool:
    """Return whether `text` is one word with an image's suffix, or the name or numbered stem of `image_path`."""
    if " " in text and not has_image_suffix(text):
        return False
    text, path = text.casefold(), image_path.casefold()
    name = path.replace("\\", "/").rpartition("/")[2]
    if has_image_suffix(text):
        return " " not in text or text in (path, name)
    return text in (name, name.rpartition(".")[0]) and bool(re.search(r"\d{3}", text))


def normalize_negatives(values: list[object], caption: str) -> tuple[str, ...]:
    """Return the distinct, usable texts in `values` that differ from `caption` by more than case and punctuation."""
    texts = (text for text in map(normalize_caption, values) if text and not validate_caption(text))
    return tuple(dict.fromkeys(text for text in texts if _keep_alphanumeric(text) != _keep_alphanumeric(caption)))


def _extract_html_text(markup: str) -> str:
    from bs4 import BeautifulSoup  # Imported here because most datasets have no HTML, and the import takes 0.1 s.

    # A space before each block tag separates paragraphs, while inline tags may occur inside a word.
    spaced_markup = re.sub(rf"(?i)(?=</?(?:{'|'.join(_BLOCK_TAGS)})\b)", " ", markup)
    ignore_warnings(rf"bs4|{re.escape(__name__)}")
    return BeautifulSoup(spaced_markup, "html.parser").get_text()


def _keep_alphanumeric(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
