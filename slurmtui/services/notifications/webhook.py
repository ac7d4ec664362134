"""Posts notifications to a webhook. It is apart from the other channels, as urllib is slow to import."""

import asyncio
import json
import math
import re
import ssl
import time
import urllib.request
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPResponse
from pathlib import Path
from urllib.error import URLError

from slurmtui import __version__
from slurmtui.config.notifications import ADDRESS_HINT, is_web_address
from slurmtui.config.schema import WebhookConfig
from slurmtui.config.toml_file import read_text
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.notification import Notification, for_slack
from slurmtui.services.notifications.channels import TryLater, Unconfirmed
from slurmtui.timings import timings

_LONGEST_PAUSE = 3600
_CHECK_WEBHOOK = "Check the address under [notifications.webhook], then run `slurmtui watch --test`."


async def post(config: WebhookConfig, notification: Notification) -> None:
    """Posts to a Slack-compatible webhook. Its address is a secret, so no error quotes any part of it."""
    try:
        # The socket's limit is for each read, which a trickle never reaches.
        async with asyncio.timeout(4 * timings().webhook):
            failure = await asyncio.to_thread(_post, config, json.dumps(for_slack(notification)).encode())
    except TimeoutError:
        failure = Unconfirmed("The webhook did not answer")
    if failure:
        raise failure


def _post(config: WebhookConfig, body: bytes) -> ActionFailed | None:
    """Posts the body. It returns its error, so that no frame or cause of that holds the address."""
    try:
        address = config.url or read_text(Path(config.url_file or "")).strip()
    except UsageError as error:
        return TryLater(error.title, "Check url_file under [notifications.webhook].")
    if not is_web_address(address):
        return TryLater(f"{config.url_file} does not contain a web address", ADDRESS_HINT)
    # With no handler for redirects, which would turn the post into a GET and call that success.
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
        opener.add_handler(handler())
    headers = {"Content-Type": "application/json", "User-Agent": f"slurmtui/{__version__}"}
    try:
        with opener.open(urllib.request.Request(address, body, headers), timeout=timings().webhook) as reply:
            return _failure_in(reply, address)
    except URLError as error:
        # urllib wraps only what fails before the whole request is out.
        return TryLater(f"The webhook cannot be reached: {_describe_reason(error.reason)}", _CHECK_WEBHOOK)
    except (ValueError, OverflowError):
        return ActionFailed("The webhook's address cannot be used", hint=ADDRESS_HINT)
    except Exception:
        return Unconfirmed("The webhook did not answer")


def _failure_in(reply: HTTPResponse, address: str) -> ActionFailed | None:
    if 200 <= reply.status < 300:
        return None
    title = f"The webhook answered {reply.status}"
    with suppress(OSError):
        # Slack answers with a word such as channel_is_archived. A web page may quote the address.
        word = reply.read(64).decode("ascii", "replace").strip()
        if re.fullmatch(r"[a-z_]{2,40}", word) and word not in address:
            title += f" {word}"
    if reply.status in (408, 429) or reply.status >= 500:
        return TryLater(title, after=_seconds_in(reply.headers.get("Retry-After", "")))
    return ActionFailed(title, hint=_CHECK_WEBHOOK)


def _seconds_in(retry_after: str) -> float | None:
    """Returns the delay in a Retry-After header. Slack gives seconds; HTTP also allows a date."""
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return None if math.isnan(seconds) else min(max(seconds, 0), _LONGEST_PAUSE)


def _describe_reason(reason: object) -> str:
    if isinstance(reason, ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    if isinstance(reason, ssl.SSLError):
        return "TLS failed"
    if isinstance(reason, TimeoutError):
        return "the connection timed out"
    return (isinstance(reason, OSError) and reason.strerror) or "the connection failed"
