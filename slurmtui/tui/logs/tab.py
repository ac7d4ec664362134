"""One job's log, with the keys that search, copy, save and swap it."""

import asyncio
import time
from collections.abc import Coroutine
from functools import partial
from typing import ClassVar

from textual import work
from textual.binding import BindingType

from slurmtui.base.text import counted, printable
from slurmtui.config.keys import Scope
from slurmtui.errors import NotFound, PermissionDenied, SlurmtuiError
from slurmtui.services.logs.live import LiveLog
from slurmtui.services.logs.locate import LocatedLog, choices, pick
from slurmtui.services.logs.pager import page
from slurmtui.services.logs.search import ERRORS, Search, find, last_in_other_log, search_for
from slurmtui.tui.keys import Hints, bindings
from slurmtui.tui.logs.lines import LogLines
from slurmtui.tui.pane import CaptionChanged, Selection
from slurmtui.tui.terminal import with_terminal
from slurmtui.tui.toasts import copy_with_toast, toast
from slurmtui.tui.transfer_controller import TransferController

_HINTS = (
    *(
        ("search", "Search"),
        ("last_error", "Error"),
        ("follow", "Follow"),
        ("wrap", "Wrap"),
        ("zoom", "Zoom"),
    ),
    *(
        ("pin", "Pin"),
        ("copy_lines", "Copy"),
        ("pager", "Pager"),
        ("pick_log", "Pick file"),
        ("save_log", "Save"),
    ),
)


class LogTab(LogLines):
    """The tab with the log of the job under the cursor."""

    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.LOG)

    scope = Scope.LOG

    def __init__(self, transfers: TransferController) -> None:
        super().__init__()
        self._transfers = transfers
        self._selection: Selection | None = None
        self._typed = ""
        self._status = ""
        self._has_read = asyncio.Event()

    @property
    def hints(self) -> Hints:
        matches = () if self.match is None else (("next_match", "Next"), ("previous_match", "Previous"))
        other_stream = "Stdout" if self.live and self.live.stderr else "Stderr"
        return (("back", "Back"), *matches, *_HINTS, ("stderr", other_stream))

    @property
    def caption(self) -> tuple[str, str]:
        live = self.live
        if live is None or live.file is None:
            return "", self._status
        file = live.file
        parts = [
            "stderr" if live.stderr else "",
            "" if not file.guess else f"a guess, 1 of {len(file.others) + 1}" if file.others else "a guess",
            "pulled copy" if file.is_pulled else "",
            "changed after the job" if file.changed_since else "",
            f"{live.restart[0]} {time.strftime('%H:%M', time.localtime(live.restart[1]))}"
            if live.restart
            else "",
            self._status or self._progress(live),
        ]
        name = live.job.ref if file.is_relayed else file.path.removeprefix(f"{live.job.workdir}/")
        return name, " · ".join(filter(None, parts))

    @property
    def path(self) -> str | None:
        file = self.live.file if self.live else None
        return file.path if file and not file.is_relayed else None

    def show_job(self, selection: Selection | None) -> None:
        self._selection = selection
        shown = self.live.job if self.live else None
        if (
            selection
            and self.live
            and shown
            and (shown.ref, shown.workdir, shown.uid)
            == (selection.writer.ref, selection.writer.workdir, selection.writer.uid)
        ):
            self.live.update_job(selection.writer)
        elif selection or shown:
            self._open(stderr=False)

    def reload(self) -> None:
        if self.live:
            self.live.retry()

    def stop_searching(self) -> bool:
        """Ends the search, and returns whether there was one."""
        was_searching = bool(self._status) or self.match is not None
        self.workers.cancel_group(self, "action")
        self._set_status("")
        self.forget_match()
        return was_searching

    def action_stderr(self) -> None:
        self.workers.cancel_group(self, "action")
        self._open(stderr=not (self.live and self.live.stderr))

    def action_search(self) -> None:
        from slurmtui.tui.dialogs.questions import Ask

        def parse(text: str) -> Search:
            self._typed = text
            return search_for(text)

        def start(search: Search | None) -> None:
            if search:
                self.search, self.match = search, None
                self._run(self._find_nearest(search))

        text = "Searches the whole file. Case-sensitive only if you type a capital."
        self.app.push_screen(Ask("Search the log", text, parse, self._typed), start)

    def action_next_match(self) -> None:
        self._run(self._find_another(last=False))

    def action_previous_match(self) -> None:
        self._run(self._find_another(last=True))

    def action_last_error(self) -> None:
        self._run(self._find_last_error())

    def action_copy_lines(self) -> None:
        rows = list({id(line.row): line.row for line in self.shown}.values())
        if text := "".join(("" if row.continues else "\n") + row.text for row in rows).removeprefix("\n"):
            copy_with_toast(self, text, counted(text.count("\n") + 1, "line"))

    def action_copy_log_path(self) -> None:
        if self.path:
            copy_with_toast(self, printable(self.path), self.path)
        elif self.live and self.live.file:
            command = f"slurmtui logs {self.live.job.ref}"
            copy_with_toast(self, printable(command), f"`{command}`, as this log is not a file")

    def action_save_log(self) -> None:
        if self.live and self.live.file and self.live.file.is_pulled:
            toast(self, f"It is already on this machine: {self.live.file.path}")
        elif self.live and self.window:
            self._transfers.start(
                self.live.cluster, self.window.path, self._transfers.folder_for(self.live.job)
            )

    def action_pager(self) -> None:
        if self.live and self.window:
            # The app's worker, as the terminal must come back even if this job leaves the grid.
            self.app.run_worker(
                self._toast_errors(with_terminal(self, partial(page, self.window.files, self.window.path)))
            )

    def action_pick_log(self) -> None:
        if self.live:
            self._run(self._pick(self.live))

    def _progress(self, live: LiveLog) -> str:
        window = live.window
        if window is None:
            return ""
        if live.problem:
            reasons = {NotFound: "deleted", PermissionDenied: "permission denied"}
            return reasons.get(type(live.problem), "not updating")
        if window.anchor is None:
            return "following" if live.job.active else ""
        percent = f"{100 * self.end_of(self.shown[-1].row) // max(1, window.size)}%" if self.shown else ""
        return f"paused {percent}".strip() if live.job.active else percent

    def _open(self, *, stderr: bool, file: LocatedLog | None = None) -> None:
        selection, before = self._selection, self.live
        if not (selection and before and before.job.ref == selection.writer.ref):
            self.workers.cancel_group(self, "action")
        self.workers.cancel_group(self, "reading")
        self._has_read, self._status = asyncio.Event(), ""
        self.show_log(
            selection
            and LiveLog(selection.cluster, selection.writer, self._log_changed, stderr=stderr, file=file)
        )
        if self.live:
            self._read(self.live)

    @work(group="reading")
    async def _read(self, live: LiveLog) -> None:
        await live.run()

    def _log_changed(self) -> None:
        self._has_read.set()
        self.redraw()

    def _run(self, work: Coroutine[None, None, None]) -> None:
        self.run_worker(self._toast_errors(work), group="action", exclusive=True)

    async def _toast_errors(self, work: Coroutine[None, None, None]) -> None:
        try:
            await work
        except SlurmtuiError as error:
            toast(self, str(error), "warning")
        finally:
            self._set_status("")

    def _set_status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self.post_message(CaptionChanged())

    async def _find_nearest(self, search: Search) -> None:
        top = self.shown[0].row.offset if self.shown else 0
        if not await self._find(search, top, last=False) and not await self._find(search, top, last=True):
            toast(self, f"No match for {search.wanted}")

    async def _find_another(self, *, last: bool) -> None:
        if self.search is None or not self.shown:
            return
        if (row := self.match_row) and any(line.row is row for line in self.shown):
            origin = row.offset if last else self.end_of(row)
        else:
            origin = self.end_of(self.shown[-1].row) if last else self.shown[0].row.offset
        if not await self._find(self.search, origin, last=last):
            toast(self, f"No further match for {self.search.wanted} {'above' if last else 'below'}")

    async def _find_last_error(self) -> None:
        if (live := self.live) is None:
            return
        await self._has_read.wait()
        self.search, self.match = ERRORS, None
        if await self._find(ERRORS, None, last=True):
            return
        if elsewhere := await last_in_other_log(live, self.path, ERRORS, self._show_search_progress):
            other, found = elsewhere
            self._open(stderr=not live.stderr, file=other)
            await self._has_read.wait()
            self.show_match(found)
            return
        toast(self, f"No error or traceback in the log of {live.job.ref}")

    async def _find(self, search: Search, origin: int | None, *, last: bool) -> bool:
        """Goes to the next match after `origin`, or before it with `last`.

        Returns whether there is one. An `origin` of None searches the whole file.
        """
        live, window = self.live, self.window
        if live is None or window is None:
            return False
        within = range(window.size if origin is None else origin) if last else range(origin or 0, window.size)
        found = await find(
            window.files, window.path, search, within, last=last, progress=self._show_search_progress
        )
        if found is not None:
            self.show_match(found)
        return found is not None

    def _show_search_progress(self, part: float) -> None:
        self._set_status(f"searching {part:.0%}" if part else "searching")

    async def _pick(self, live: LiveLog) -> None:
        from slurmtui.tui.logs.pick import PickLog

        self._set_status("looking for other files")
        files = await choices(live.cluster, live.job, stderr=live.stderr)
        self._set_status("")
        if not files:
            hint = f"`slurmtui logs {live.job.ref} --file PATH` takes any file."
            raise NotFound(f"No file was found that could be the log of {live.job.ref}", hint=hint)
        if file := await self.app.push_screen_wait(PickLog(live.job, files, self.path)):
            self._open(
                stderr=live.stderr, file=await pick(live.cluster, live.job, file.path, stderr=live.stderr)
            )
