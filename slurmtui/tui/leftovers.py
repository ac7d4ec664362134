"""What Textual keeps of closed screens and toasts. Over a day it would add up."""

from typing import Any

from textual._styles_cache import StylesCache
from textual.app import App
from textual.widgets._toast import ToastHolder, ToastRack


def drop_leftovers(app: App[Any]) -> None:
    # This cache is keyed by the widget's own, so it holds on to all that a thousand closed widgets drew.
    StylesCache.get_inner_outer.cache_clear()
    # A toast that is taken down before its time leaves its holder, which has a task.
    in_use = set(map(ToastRack._toast_id, app._notifications))
    for screen in app.screen_stack:
        for rack in screen.query_children(ToastRack):
            for holder in rack.query_children(ToastHolder):
                if not holder.children and holder.id not in in_use:
                    holder.remove()
