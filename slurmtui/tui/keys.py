"""Turns the key table into Textual's bindings."""

from collections.abc import Mapping

from textual.binding import Binding, BindingType

from slurmtui.config.keys import ACTIONS, Scope, keys_of

Hints = tuple[tuple[str, str], ...]
"""Actions and their short labels, for the bottom line."""

_LABELS = {
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "space": "Space",
    "escape": "Esc",
    "enter": "Enter",
    "tab": "Tab",
    "backspace": "Bksp",
    "home": "Home",
    "end": "End",
}


def bindings(scope: Scope) -> list[BindingType]:
    """Each runs the method `action_NAME` of the widget that holds it."""
    return bindings_for(*(name for name, action in ACTIONS.items() if action.scope is scope))


def key_labels(action: str, chosen: Mapping[str, str]) -> list[str]:
    return [_LABELS.get(key, key) for key in keys_of(action, chosen)]


def bindings_for(*names: str) -> list[BindingType]:
    return [Binding(ACTIONS[name].keys, name, ACTIONS[name].help, show=False, id=name) for name in names]
