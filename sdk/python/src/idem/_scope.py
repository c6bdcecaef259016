"""Which record an HTTP request belongs to. The results are hashed into ids, so they never change."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import SplitResult, parse_qs, quote, quote_plus, unquote_to_bytes, urljoin, urlsplit

from ._problem import IdemError

# A structured-field string, with any parameters.
_TEXT = r'(?:[ !#-\[\]-~]|\\["\\])*'
_ITEM = rf'"({_TEXT})"(?:; *[a-z*][a-z0-9_.*-]*(?:=(?:"{_TEXT}"|[^\s;,"]+))?)*'
_LIST = re.compile(rf"{_ITEM}(?:[ \t]*,[ \t]*{_ITEM})*")


def segments(path: bytes) -> list[bytes]:
    """Split an unescaped path, without its empty segments and with its dot segments resolved."""
    kept: list[bytes] = []
    for part in path.split(b"/"):
        if part == b"..":
            del kept[-1:]
        elif part not in (b"", b"."):
            kept.append(part)
    return kept


def endpoint_of(method: str, path: bytes, scope: Mapping[str, str]) -> str:
    """Write a method, an unescaped path and the scope's headers, as in "POST /v1/charges Stripe-Account=acct_1"."""
    endpoint = f"{method.upper()} /" + "/".join(quote(part, safe="$&+=:@") for part in segments(path))
    named = {"-".join(word.capitalize() for word in name.split("-")): value for name, value in scope.items()}
    for name, value in sorted(named.items()):
        if value := _host(value) if name == "Host" else value:
            endpoint += f" {name}={quote_plus(value, encoding='latin-1')}"
    return endpoint


def _host(authority: str) -> str:
    """Leave out the port, which differs between instances of one service."""
    if with_port := re.fullmatch(r"\[(.*)\]:\d*|([^:]*):\d*", authority):
        authority = with_port[1] or with_port[2] or ""
    return authority.removesuffix(".").lower()


def header_key(values: Iterable[str]) -> str | None:
    """Return the one key that a request's key headers give, if any."""
    keys = set()
    for value in values:
        value = value.strip(" \t")
        if not value.startswith('"'):
            keys.add(value)
        elif _LIST.fullmatch(value):  # It is a list if a proxy has joined repeated headers.
            keys.update(re.sub(r"\\(.)", r"\1", text) for text in re.findall(_ITEM, value))
        else:
            raise _invalid("A key that starts with a quote must be a structured-field string.")
    if len(keys) > 1:
        raise _invalid("The request has two different keys.")
    return checked_key(keys.pop()) if keys else None


def checked_key(key: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise _invalid("The key has a character that is not printable ASCII.")
    if not 1 <= len(key) <= 255:
        raise _invalid(f"The key has {len(key)} characters.")
    return key


def _invalid(cause: str) -> IdemError:
    return IdemError("INVALID_IDEMPOTENCY_KEY", cause + " Send one key of 1 to 255 printable ASCII characters.")


def respells(url: str, location: str, host_in_scope: bool = False) -> bool:
    """Tell whether a Location asks for the same request under another scheme, host or spelling of its path.

    That request has the same id, so if the redirect were stored, it would replay for ever.
    """
    try:
        sent, to = urlsplit(url), urlsplit(urljoin(url, location))
    except ValueError:
        return False
    return (
        to.scheme in ("http", "https") and same_query(sent.query, to.query)
        and segments(unquote_to_bytes(sent.path)) == segments(unquote_to_bytes(to.path))
        and not (host_in_scope and _host(sent.netloc) != _host(to.netloc))
        and _spelling(sent) != _spelling(to)
    )


def _spelling(url: SplitResult) -> tuple[str, str, bytes]:
    # The path counts unescaped, since a server does not tell how the request had escaped it.
    return url.scheme, url.netloc.lower().removesuffix(":80").removesuffix(":443"), unquote_to_bytes(url.path or "/")


def same_query(a: str, b: str) -> bool:
    return parse_qs(a, keep_blank_values=True, errors="surrogateescape") == parse_qs(b, keep_blank_values=True, errors="surrogateescape")
