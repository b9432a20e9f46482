"""Keep the passwords and tokens in URIs out of messages and files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, quote, unquote, urlsplit, urlunsplit

_SECRET_PARAMETER = re.compile(r"pass|pwd|secret|token|key|sig|auth|credential", re.IGNORECASE)


def encode_credentials(uri: str) -> str:
    """Return `uri` with its user and password percent-encoded, so that every URI parser finds the same host.

    A password as users type it can contain `/`, `?`, `#` or `@`, each of which would end the authority early.
    """
    scheme, separator, remainder = uri.partition("://")
    user_info, _, address = remainder.rpartition("@")
    user, colon, password = user_info.partition(":")
    is_port_and_query = re.match(r"\d+[/?].*=", password)
    if not (separator and colon) or "/" in user or "?" in user or is_port_and_query:
        return uri
    return f"{scheme}://{quote(unquote(user), safe='')}:{quote(unquote(password), safe='')}@{address}"


def redact_uri(uri: str) -> str:
    """Return `uri` without its user, password, query and fragment. Text that is no URI is returned unchanged."""
    scheme, separator, _ = uri.partition("://")
    if not separator:
        return uri
    try:
        parts = urlsplit(encode_credentials(uri))
    except ValueError:
        return f"{scheme}://"
    if uri.startswith(f"{scheme}:///") and not scheme.startswith("http"):  # a local file
        return uri.partition("?")[0]
    if "@" in parts.query or "@" in parts.fragment:  # the last `@` may end a password or belong to a token
        return f"{scheme}://"
    if "@" in parts.path and not re.search("[.:]", parts.netloc.rpartition("@")[2]) and parts.scheme.startswith("http"):
        return f"{scheme}://{parts.path.rpartition('@')[2]}"  # a token that contains `/`, instead of a user
    return urlunsplit((parts.scheme or scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def redact_message(message: str, uris: Iterable[str]) -> str:
    """Return `message` without any secret of `uris`. Libraries repeat URIs in their errors, in several encodings."""
    for uri in uris:
        if "://" in uri:
            message = message.replace(uri, redact_uri(uri))
            for secret in sorted(_list_secrets(uri), key=len, reverse=True):
                message = message.replace(secret, "***")
    return message


def _list_secrets(uri: str) -> set[str]:
    try:
        parts = urlsplit(encode_credentials(uri))
    except ValueError:
        return set()
    secrets = [value for name, value in parse_qsl(parts.query) if _SECRET_PARAMETER.search(name)]
    secrets.append(unquote(parts.password or parts.username or ""))
    return {form for secret in secrets if secret for form in (secret, quote(secret), quote(secret, safe=""))}
