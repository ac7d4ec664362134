"""A notification, and its form for JSON, Slack and the terminal."""

import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import printable, printable_lines
from slurmtui.model.job_report import iso_time

Event = Literal["start", "end", "fail", "limit", "progress", "pool"]

_LONGEST_TITLE, _LONGEST_TEXT = 250, 3000
# Discord refuses a longer post. It is counted in UTF-16, where an emoji is two.
_LONGEST_POST = 2000


class Notification(Struct, frozen=True, kw_only=True):
    """One notification. Its text is raw, so whatever shows it must escape it."""

    event: Event | Literal["login", "test"]
    title: str
    text: str = ""
    text_without_log: str | None = None
    """The text for `fail` and `pool`, less any quote of a log or a command's output. A title has none."""
    time: float
    """When it was noticed, by this machine's clock."""
    job: dict[str, Any] | None = None
    """The job, as `jobs --json` gives it."""
    tasks: dict[str, int] | None = None
    """For an array or sweep: how many tasks are in each state."""
    late: bool = False
    """Whether it happened before the slurmtui that noticed it was started."""

    @property
    def shown_title(self) -> str:
        return shortened(printable(self.title), _LONGEST_TITLE)

    @property
    def shown_text(self) -> str:
        return shortened(printable_lines(self.text), _LONGEST_TEXT)

    @property
    def shown(self) -> str:
        return f"{self.shown_title}\n{self.shown_text}".rstrip()

    def without_log_text(self) -> "Notification":
        """Returns it without log text, which can hold a password. With no other text, the title remains."""
        return replace(self, text=self.text_without_log or "") if self.event in ("fail", "pool") else self

    def as_json(self) -> dict[str, object]:
        """Returns the public fields. Users' commands read them: add, but never rename or remove."""
        return {
            "event": self.event,
            "title": self.shown_title,
            "text": self.shown_text,
            "time": iso_time(self.time),
            "job": self.job,
            "tasks": self.tasks,
        }


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def for_slack(notification: Notification) -> dict[str, object]:
    """Returns the JSON body for a Slack-style webhook."""
    text = notification.shown.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Slack needs <!here> for a mention, but Mattermost and Discord act on a bare @here.
    text = re.sub(r"@(?=\w)", "@\u200b", text)
    if len(units := text.encode("utf-16-le")) > 2 * _LONGEST_POST:
        truncated = units[: 2 * (_LONGEST_POST - 1)].decode("utf-16-le", "ignore")
        text = re.sub(r"&[a-z]*\Z", "", truncated) + "…"
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def for_terminal(notification: Notification, sequence: str) -> str:
    """Returns the escape sequence that makes a terminal show a desktop notification."""
    title = notification.shown_title
    text = shortened(notification.shown_text.replace("\n", " · "), _LONGEST_TITLE)
    if sequence == "osc777":
        return f"\x1b]777;notify;{title.replace(';', ',')};{text.replace(';', ',')}\x1b\\"
    if sequence == "osc99":
        return f"\x1b]99;i=slurmtui:d=0;{title}\x1b\\\x1b]99;i=slurmtui:p=body;{text}\x1b\\"
    # Never the name first: "9;4;" sets a progress bar, and other numbers do worse in ConEmu.
    return f"\x1b]9;slurmtui: {title}{' · ' if text else ''}{text}\x1b\\"
