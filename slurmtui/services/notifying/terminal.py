"""The terminal's own notifications, which it shows on the desktop."""

from collections.abc import Mapping

from slurmtui.model.notification import Notice, for_terminal


def terminal_escape(notice: Notice, sequence: str, environment: Mapping[str, str]) -> str:
    text = for_terminal(notice, _guess(environment) if sequence == "auto" else sequence)
    if "TMUX" in environment:
        # tmux swallows these unless they are wrapped, and allow-passthrough is on.
        return "\x1bPtmux;" + text.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    return text


def _guess(environment: Mapping[str, str]) -> str:
    term = environment.get("TERM", "")
    if "kitty" in term or "KITTY_WINDOW_ID" in environment:
        return "osc99"
    if term.startswith(("foot", "rxvt")) or {"VTE_VERSION", "KONSOLE_VERSION"} & environment.keys():
        return "osc777"
    return "osc9"
