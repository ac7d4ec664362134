"""The parts of the submit form: its fields, the script preview and the file picker."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import ClassVar

from msgspec.structs import replace
from rich.segment import Segment
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.geometry import Size
from textual.strip import Strip
from textual.widgets import Input, Static

from slurmtui.base.text import counted, printable
from slurmtui.model.files import FileKind
from slurmtui.model.job_info import shorten_home
from slurmtui.services.browse.preview import Line, preview_of
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.screen import wrapped
from slurmtui.services.submit.draft import CODE, OPTIONS, WHAT, Kind
from slurmtui.services.submit.plan import SubmitPlan
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.dialogs.questions import ConfirmLater
from slurmtui.tui.files.listing import FolderListing
from slurmtui.tui.theme import keep_end, line, paragraph
from slurmtui.tui.widgets.bar import Bar
from slurmtui.tui.widgets.inputs import Choice, TextField
from slurmtui.tui.widgets.lines import LineView

DEFAULT = "default"
KINDS = {
    Kind.LOCAL: "local script",
    Kind.REMOTE: "remote script",
    Kind.COMMAND: "command",
    Kind.ORIGINAL: "original script",
}
WHAT_LABELS = {
    Kind.LOCAL: ("Script", "train.sh, or a job file"),
    Kind.REMOTE: ("Script", "its path on the cluster"),
    Kind.COMMAND: ("Command", "python train.py"),
    Kind.ORIGINAL: ("Script", ""),
}
# Label and placeholder. Without a placeholder it is a choice.
LAYOUT: Mapping[str, tuple[str, str | None]] = {
    "cluster": ("Cluster", None),
    "among": ("Split over", "all, or the names of some"),
    "kind": ("Run", None),
    WHAT: ("Script", ""),
    "arguments": ("Arguments", ""),
    "workdir": ("Run in", "the home folder"),
    CODE: ("Upload", "a local folder of code"),
    "name": ("Name", ""),
    "resources.partition": ("Partition", None),
    "resources.account": ("Account", None),
    "resources.qos": ("QOS", None),
    "resources.cpus": ("CPUs", ""),
    "resources.gpus": ("GPUs", ""),
    "resources.gpu_type": ("GPU type", None),
    "resources.memory": ("Memory", "such as 16G"),
    "resources.time": ("Time", "such as 2h"),
    "resources.array": ("Array", "such as 0-99%4"),
    "after": ("Wait for", None),
    "environment.modules": ("Modules", "such as cuda/12.4 gcc"),
    "environment.conda": ("Conda", "an environment's name"),
    "environment.venv": ("Venv", "its folder on the cluster"),
    "environment.container": ("Image", "an Apptainer image on the cluster"),
    OPTIONS: ("Options", "such as --exclusive"),
}
_SHOWN_BYTES = 32 << 10


def ask_to_upload(size_warning: str) -> ConfirmLater:
    return ConfirmLater("Upload all this?", size_warning, "Upload", "Not now")


def ask_to_spend(cost: str) -> ConfirmLater:
    return ConfirmLater("This costs money", cost, "Submit", "Not now")


class FormRow(Vertical):
    """One row of the submit form: a label, a text field or a choice, and room for an error message."""

    DEFAULT_CSS = """
    FormRow { height: auto; }
    FormRow > .mistake { display: none; height: auto; margin-left: 2; }
    """

    def __init__(self, field: str) -> None:
        super().__init__()
        label, placeholder = LAYOUT[field]
        self.label = Static(Content(label))
        self.entry: Input | Choice = (
            Choice([DEFAULT])
            if placeholder is None
            else TextField(placeholder=placeholder, compact=True, select_on_focus=False)
        )
        self._error = Static(classes="mistake")
        self._placeholder = placeholder

    @property
    def value(self) -> str:
        entry = self.entry
        return (
            ""
            if isinstance(entry, Choice) and entry.options[0] == DEFAULT and not entry.index
            else entry.value
        )

    def compose(self) -> ComposeResult:
        yield Horizontal(self.label, self.entry, classes="field")
        yield self._error

    def fill(self, value: str, options: Sequence[str] | None = None) -> None:
        """Sets the value. One that is not among the options is added, so that it is not silently dropped."""
        if isinstance(self.entry, Input):
            self.entry.value = value
            self.entry.cursor_position = len(value)
        else:
            offered = self.entry.options if options is None else options
            self.entry.offer(list(dict.fromkeys(filter(None, (*offered, value)))), value)

    def show_default(self, text: str | None) -> None:
        """Shows what the job gets if nothing is entered, where the script or the environment sets that."""
        if isinstance(self.entry, Input):
            self.entry.placeholder = printable(text or self._placeholder or "")
        else:
            self.entry.relabel({DEFAULT: text} if text else {})

    def show_error(self, text: str) -> None:
        if text or self._error.display:
            self._error.display = bool(text)
            self._error.update(paragraph(text, "bad"))


class ScriptView(LineView):
    """Shows the exact script that the form would submit, under a summary of how it is submitted."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[Line] = []
        self._wrapped: list[Line] = []

    async def show_plan(self, plan: SubmitPlan) -> None:
        spec, submission = plan.request.spec, plan.parts[0].submission
        summary = [f"In {shorten_home(submission.place, plan.parts[0].cluster.home)}"]
        sent = replace(submission, native_options=plan.parts[0].options)
        summary += [f"With {sent.as_words}"] if sent.native_options or sent.arguments else []
        summary += filter(None, [plan.parts[0].inherited])
        summary += [f"After {' '.join(job.id for job in plan.request.after)}"] if plan.request.after else []
        summary += [f"A sweep of {counted(spec.sweep.task_count, 'task')}"] if spec.sweep else []
        summary += [f"Uploads {spec.code}"] if spec.code else []
        summary += (
            [f"Pulls {' '.join(spec.pull)}" + (", then cleans up" if spec.clean_up else "")]
            if spec.pull
            else []
        )
        name, shown = plan.parts[0].native_file or ("script", plan.parts[0].shown)
        whole = len(shown) <= _SHOWN_BYTES
        preview = await asyncio.to_thread(preview_of, name, shown[:_SHOWN_BYTES], whole=whole)
        lines: list[Line] = [[(printable(text), "muted")] for text in summary]
        lines += ([(printable(warning), "warning")] for warning in plan.warnings)
        self._lines = [*lines, [], *preview.lines]
        if not whole:
            self._lines.append([("… and more, which --dry-run prints", "muted")])
        self.on_resize()

    def show_message(self, text: str) -> None:
        self._lines, self.placeholder = [], text
        self.on_resize()

    def on_resize(self) -> None:
        width = max(2, self.size.width - 2)
        self._wrapped = [list(part) for line in self._lines for part in wrapped(tuple(line), width)]
        self.virtual_size = Size(0, len(self._wrapped))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        if not self._wrapped:
            return self.placeholder_line(y)
        index = self.scroll_offset.y + y
        parts: Line = [(" ", "plain"), *self._wrapped[index]] if index < len(self._wrapped) else []
        return Strip(
            Segment(text, self.tone(style if isinstance(style, str) else "plain"))
            for text, style in parts
            if text
        )


class PickFile(Dialog[str]):
    """The dialog that picks one file, on this machine or on a cluster."""

    AUTO_FOCUS = "FolderListing"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open")]
    DEFAULT_CSS = "PickFile FolderListing { height: 60vh; background: $surface; }"
    hints = (("Enter", "Pick"), ("←", "Up"), (".", "Hidden"), ("Esc", "Close"))

    def __init__(self, heading: str, cluster: Cluster, folder: str) -> None:
        super().__init__()
        self.heading = heading
        self._start = (cluster, folder)
        self._path_bar, self._listing = Bar(), FolderListing()

    def compose_body(self) -> ComposeResult:
        yield from (self._path_bar, self._listing)

    def on_mount(self) -> None:
        self._listing.set_awake(True)
        self._listing.go(*self._start)

    def on_folder_listing_changed(self) -> None:
        if folder := self._listing.folder:
            self._path_bar.show(line(keep_end(folder.path, 68), bold=True))

    def action_open(self) -> None:
        folder, entry = self._listing.folder, self._listing.current
        if entry and entry.kind is FileKind.FOLDER:
            self._listing.action_enter_folder()
        elif folder and entry:
            self.answer(folder.path_of(entry))

    on_grid_activated = action_open
