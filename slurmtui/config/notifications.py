"""Checks `[notifications]`, and keeps the webhook's address out of every error message about the config."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from slurmtui.base.units import parse_duration
from slurmtui.config.paths import local_path
from slurmtui.config.schema import NotificationsConfig, WebhookConfig
from slurmtui.config.toml_file import WrongKey, wrong_key
from slurmtui.errors import UsageError

ADDRESS_HINT = "Give the full URL, starting with https:// and with no user name or space in it."

_ADDRESS = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?(?:[/?][!-~]*)?", re.A | re.I)
# Also one that is mistyped, or has lost its scheme.
_LIKE_AN_ADDRESS = re.compile(r"""[^\s'"]*(?://|https?:|\w\.[a-z]+(?::[0-9]+)?/)[^\s'"]*""", re.I)
_QUOTED_VALUE = re.compile(r"^.*(?= is (?:the wrong kind of value|not known)$)")


def is_web_address(text: str) -> bool:
    return _ADDRESS.fullmatch(text) is not None


@contextmanager
def addresses_hidden() -> Iterator[None]:
    """Hides web addresses in config errors, which quote what is wrong and get pasted into bug reports."""
    try:
        yield
    except WrongKey as error:
        file = error.title.removesuffix(f": {error.key}: {error.problem}")
        if "webhook" in error.key and not error.key.endswith("events"):
            error.problem = _QUOTED_VALUE.sub("this", error.problem)
        error.key, error.problem = (_LIKE_AN_ADDRESS.sub("…", text) for text in (error.key, error.problem))
        error.title = f"{file}: {error.key}: {error.problem}"
        error.args = (error.title,)
        raise
    except UsageError as error:
        if _LIKE_AN_ADDRESS.search(error.detail) or re.search(r"(?i)\burl\b|webhook.*=", error.detail):
            error.detail = "The line is not shown, as it may hold the webhook's address."
        raise


def checked_notifications(path: Path, config: NotificationsConfig) -> NotificationsConfig:
    if not parse_duration(config.limit_warning):
        problem = f"{config.limit_warning!r} is not a duration"
        raise wrong_key(path, "notifications.limit_warning", problem, 'Write it as "90s", "10m" or "1h".')
    if config.command and not config.command.run.strip():
        raise wrong_key(path, "notifications.command.run", "empty", "Give a shell command.")
    return replace(config, webhook=_checked_webhook(path, config.webhook)) if config.webhook else config


def _checked_webhook(path: Path, webhook: WebhookConfig) -> WebhookConfig:
    key = "notifications.webhook"
    if (webhook.url is None) == (webhook.url_file is None):
        hint = "Give url, or url_file for a file that holds the address."
        raise wrong_key(path, key, "needs exactly one of url and url_file", hint)
    if webhook.url_file is None:
        url = (webhook.url or "").strip()
        if not is_web_address(url):
            raise wrong_key(path, f"{key}.url", "not a web address", ADDRESS_HINT)
        return replace(webhook, url=url)
    file = local_path(webhook.url_file, path.parent)
    if not os.path.exists(file):
        hint = "Give the path of a file that holds the address. The address itself goes in url."
        raise wrong_key(path, f"{key}.url_file", "no such file", hint)
    return replace(webhook, url_file=str(file))
