"""The web links in a log, such as the page of an experiment tracker's run."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

_COLOUR = re.compile(rb"\x1b\[[0-9;:]{0,64}m")
# ASCII alone, so that what is shown is what is opened.
_LINK = re.compile(r"https?://[\w\[][\w.~:/?#\[\]@!$&()*+,;=%-]{0,2000}+(?![\w/%-])", re.ASCII)
_TRACKER = re.compile(r"wandb|comet|neptune|mlflow|clear\.?ml|tensorboard|/runs?/|/experiments/")


def links_in(data: bytes) -> list[str]:
    text = _COLOUR.sub(b"", data).decode("ascii", "replace")
    return [link for link in map(_trimmed, dict.fromkeys(_LINK.findall(text))) if host_of(link)]


def host_of(link: str) -> str | None:
    """Where it really leads. None unless it is an http or https link."""
    try:
        return urlsplit(link).hostname if _LINK.fullmatch(link) else None
    except ValueError:
        return None


def runs_first(links: Iterable[str]) -> list[str]:
    return sorted(dict.fromkeys(links), key=lambda link: -len(set(_TRACKER.findall(link))))


def _trimmed(link: str) -> str:
    """Without the punctuation of the sentence around it."""
    while link[-1] in ".,;:!?*" or any(
        link[-1] == closing and link.count(closing) > link.count(opening) for opening, closing in ("()", "[]")
    ):
        link = link[:-1]
    return link
