"""Presses keys in the running app, and reads what is on its screen."""

import asyncio
import re
import time

from textual import events
from textual.keys import _character_to_key
from textual.widgets import Input

_LONGEST_TYPED = 24


async def eventually(condition, what="", timeout=30):
    """Like the sandbox's wait_until, but the event loop keeps running."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"waited {timeout} s in vain for {what() if callable(what) else what or condition}"
            )
        await asyncio.sleep(pause)
        # Most conditions draw the whole screen, so a long wait must not take a core from the other tests.
        pause = min(pause * 1.2, 0.15)
    return value


class Driver:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def has_ended(self):
        return self.app._exit or self.app._exception is not None

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def text(self):
        """The screen with its line breaks and frames taken out, for text that may be wrapped."""
        return " ".join(re.sub("[│▌]", " ", self.screen).split())

    @property
    def has_drawn(self):
        """Whether `screen` shows all that the app has been told. Until then it lacks what is new."""
        screen = self.app.screen
        widgets = screen.walk_children(with_self=True)
        return bool(
            screen._compositor.size
            and not (self.app._batch_count or screen._layout_required or screen._recompose_required)
            and all(widget.is_mounted and not widget._layout_required for widget in widgets)
            and not any(node.message_queue_size or node._next_callbacks for node in (self.app, *widgets))
        )

    @property
    def cursor_row(self):
        return next((line for line in self.screen.split("\n") if line.startswith("▌")), "")

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self._until_keys_are_taken()

    async def strike(self, key):
        """Unlike `press`, it waits for the key to be taken and not for the app to be idle."""
        character = {"space": " "}.get(key, key if len(key) == 1 else None)
        self.app.post_message(events.Key(_character_to_key(key) if len(key) == 1 else key, character))
        await self._until_keys_are_taken()

    async def type(self, text):
        """Of a long text, such as a path, all but the end is pasted, since each key paints a frame."""
        if len(text) > _LONGEST_TYPED and isinstance(self.app.focused, Input):
            self.app.post_message(events.Paste(text[:-3]))
            text = text[-3:]
        for character in text:
            self.app.post_message(events.Key("space" if character == " " else character, character))
        await self._until_keys_are_taken()
        await self.pilot.pause()

    async def _until_keys_are_taken(self):
        """On a busy machine the app can look idle while it still holds keys back."""
        reached = asyncio.Event()
        if self.app.call_later(reached.set):
            while not (self.has_ended or (reached.is_set() and self.app._typeahead.is_idle)):
                await asyncio.sleep(0.002)

    async def until(self, condition, what="", timeout=30):
        return await eventually(condition, lambda: f"{what or condition} on:\n{self.screen}", timeout)

    async def see(self, *texts, timeout=30):
        await self.until(lambda: all(map(self.text.__contains__, texts)), str(texts), timeout)

    async def see_no(self, text, timeout=30):
        await self.until(lambda: self.has_drawn and text not in self.text, f"{text!r} to go", timeout)

    async def see_row(self, *cells, timeout=30):
        """A line that holds these, in this order."""

        def is_shown():
            drawn = cells[1:] if self._cluster_gave_way(*cells) else cells
            return re.search(".*".join(rf"(?<!\w){re.escape(cell)}(?!\w)" for cell in drawn), self.screen)

        await self.until(is_shown, f"a row with {cells}", timeout)

    def _cluster_gave_way(self, cluster, job_id="", *_):
        """Whether this is a job in a grid of one cluster, whose column any long name can push out."""
        if not re.search(r"(?m)^ +Job[▼▲]? +Name", self.screen):
            return False
        rows = self.app.view.grid.rows
        return {row.cluster for row in rows} == {cluster} and any(row.id == job_id for row in rows)

    async def go_to(self, ref):
        """Move the grid's cursor with the keys to a job, or to the run that began with it."""
        grid = self.app.view.grid

        def is_it(row):
            run = grid.table.tasks_at(row)
            return row.ref == ref or bool(run and run.first.ref.startswith(f"{ref}_"))

        await self.until(lambda: any(map(is_it, grid.rows)), ref)
        await self.press("g")
        while not is_it(grid.current):
            index = next(index for index, job in enumerate(grid.rows) if is_it(job))
            far = abs(index - grid.cursor) >= grid.page_height
            await self.press(("pagedown" if far else "j") if index > grid.cursor else "k")
        cluster, job_id = ref.split(":")
        await self.until(
            lambda: re.match(rf"▌[ *▸▾]+(?:{cluster}\S* +)?{re.escape(job_id)} ", self.cursor_row),
            "the cursor",
        )

    async def refresh_until_row(self, *cells):
        await self.press("r")
        await self.see_row(*cells)
