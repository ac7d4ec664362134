"""Every private name of Textual and plotext that slurmtui uses.

Check this file when raising Textual's version. `tests/unit/test_compat.py` lists the names, and fails if
one is gone or is used anywhere else.
"""

import io
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from textual._compositor import LayoutUpdate
from textual._styles_cache import StylesCache
from textual.app import App
from textual.drivers.linux_driver import LinuxDriver
from textual.geometry import Region
from textual.notifications import Notification
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets._toast import ToastHolder, ToastRack

if TYPE_CHECKING:
    from textual_plotext import Plot

Result = TypeVar("Result")

# From the second cell on, and then the first line: erasing all at once saves the frame to the scrollback.
_ERASE_SCREEN = "\x1b[0m\x1b[1;2H\x1b[J\x1b[H\x1b[K"


class _Output(io.TextIOWrapper):
    """A stream that ignores OSError.

    Otherwise a closed terminal kills Textual's writer, and the app hangs.
    """

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()


class TerminalDriver(LinuxDriver):
    """Textual's driver, made to outlive a terminal that hangs up, and to leave no frame behind."""

    _is_on_screen = False

    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        raw = io.FileIO(sys.stderr.fileno(), "w", closefd=False)
        self._file = _Output(io.BufferedWriter(raw), sys.stderr.encoding, "backslashreplace")

    def start_application_mode(self) -> None:
        super().start_application_mode()  # type: ignore[no-untyped-call]
        self._is_on_screen = True

    def stop_application_mode(self) -> None:
        # Leaving the alternate screen is not enough. GNU screen has none by default, and tmux spills
        # it into the main one if the window was resized meanwhile.
        if self._is_on_screen:
            self._is_on_screen = False
            self.write(_ERASE_SCREEN)
        super().stop_application_mode()

    def _sigcont_application(self, *_: object) -> None:
        # A hang-up brings SIGCONT too, on which Textual would start its threads a second time.
        if self._must_signal_resume:
            super()._sigcont_application()


class PatchedApp(App[None]):
    """An app that prints no crash report of Textual's, and keeps nothing of closed screens and toasts."""

    @property
    def unexpected_error(self) -> Exception | None:
        """The error that ended the app, if one did."""
        return self._exception

    @property
    def ALLOW_SELECT(self) -> bool:  # type: ignore[override]
        """Whether a click may start a selection. On a widget that was just removed, Textual would crash."""
        widget, _ = self.screen.get_widget_and_offset_at(*self.mouse_position)
        return widget is None or widget.is_attached

    def _fatal_error(self) -> None:
        """Closes the app. Textual would first format every variable, with the screen frozen meanwhile."""
        self._close_messages_no_wait()

    def _print_error_renderables(self) -> None:
        """Discards the crash reports, which can hold every variable, a typed password among them."""
        self._exit_renderables.clear()

    def _refresh_notifications(self) -> None:
        """Also frees what Textual leaks over a day.

        Textual calls it for each toast and each change of screen.
        """
        # This cache is keyed by the widget's own, so it holds on to all that a thousand closed widgets drew.
        StylesCache.get_inner_outer.cache_clear()
        # A toast that is taken down before its time leaves its holder, which has a task.
        in_use = set(map(ToastRack._toast_id, self._notifications))
        for screen in self.screen_stack:
            for rack in screen.query_children(ToastRack):
                for holder in rack.query_children(ToastHolder):
                    if not holder.children and holder.id not in in_use:
                        holder.remove()
        super()._refresh_notifications()


class CancelsWorkersFirst(ModalScreen[Result]):
    """A screen whose workers stop before its widgets go. Textual first removes what they write to."""

    async def _message_loop_exit(self) -> None:
        self.workers.cancel_node(self)
        await super()._message_loop_exit()


def shown_toasts(app: App[Any]) -> list[Notification]:
    """Returns the toasts that are on show, oldest first."""
    return list(app._notifications)


def remove_toast(app: App[Any], toast: Notification) -> None:
    """Takes one toast down before its time."""
    app._unnotify(toast)


def write_to_terminal(app: App[Any], text: str) -> None:
    """Writes through Textual's writer, so that the text never lands inside a frame that is being drawn."""
    if app._driver:
        app._driver.write(text)


def bound_action(widget: Widget, key: str) -> str | None:
    """Returns the action that the widget's own bindings give a key, after the user's keymap."""
    return next((binding.action for binding in widget._bindings.key_to_bindings.get(key, ())), None)


def act_and_paint(widget: Widget, action: str) -> None:
    """Runs an action of the widget's, and paints the result without waiting for the next frame."""
    with widget._context():
        getattr(widget, f"action_{action}")()
    screen, app = widget.screen, widget.app
    may_be_covered = app._notifications or app._batch_count or screen is not app.screen
    if may_be_covered or screen._layout_required or any(widget.styles.gutter) or not widget.region:
        screen._dirty_widgets.add(widget)
        screen._on_timer_update()
    # Otherwise the compositor's visit to every other widget is wasted.
    elif regions := widget._exchange_repaint_regions():
        visible = widget.scrollable_content_region.intersection(screen.find_widget(widget).clip)
        origin = widget.region.offset
        area = Region.from_union(list(regions)).translate(origin).intersection(visible)
        lines = widget.render_lines(area.translate(-origin))
        app._display(screen, LayoutUpdate([[line] for line in lines], area))


def unlimited_plot() -> "Plot":
    """Returns a plot that may be larger than the terminal was when plotext was imported."""
    # Here, so that a thread waits for the import and the keys do not.
    from textual_plotext import Plot

    plot = Plot()
    plot._limit_size(False, False)  # type: ignore[attr-defined]
    return plot
