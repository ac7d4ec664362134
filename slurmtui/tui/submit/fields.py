"""The rows of the submit form, each with room for its mistake."""

from collections.abc import Mapping, Sequence

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import Input, Static

from slurmtui.base.text import printable
from slurmtui.services.submit.draft import OPTIONS, WHAT, Kind
from slurmtui.tui.look import paragraph
from slurmtui.tui.widgets.choice import Choice
from slurmtui.tui.widgets.entry import Entry

USUAL = "default"
KINDS = {
    Kind.LOCAL: "local script",
    Kind.REMOTE: "remote script",
    Kind.COMMAND: "command",
    Kind.ORIGINAL: "original script",
}
WHAT_LOOKS = {
    Kind.LOCAL: ("Script", "train.sh, or a job file"),
    Kind.REMOTE: ("Script", "its path on the cluster"),
    Kind.COMMAND: ("Command", "python train.py"),
    Kind.ORIGINAL: ("Script", ""),
}
# Label and placeholder. Without a placeholder it is a choice.
LAYOUT: Mapping[str, tuple[str, str | None]] = {
    "cluster": ("Cluster", None),
    "kind": ("Run", None),
    WHAT: ("Script", ""),
    "arguments": ("Arguments", ""),
    "workdir": ("Run in", "the home folder"),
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
    "environment.container": ("Image", "an Apptainer image there"),
    OPTIONS: ("Options", "such as --exclusive"),
}


class Row(Vertical):
    DEFAULT_CSS = """
    Row { height: auto; }
    Row > .mistake { display: none; height: auto; margin-left: 2; }
    """

    def __init__(self, field: str) -> None:
        super().__init__()
        label, placeholder = LAYOUT[field]
        self.label = Static(Content(label))
        self.entry: Input | Choice = (
            Choice([USUAL])
            if placeholder is None
            else Entry(placeholder=placeholder, compact=True, select_on_focus=False)
        )
        self._mistake = Static(classes="mistake")
        self._placeholder = placeholder

    @property
    def value(self) -> str:
        entry = self.entry
        return (
            "" if isinstance(entry, Choice) and entry.options[0] == USUAL and not entry.index else entry.value
        )

    def compose(self) -> ComposeResult:
        yield Horizontal(self.label, self.entry, classes="field")
        yield self._mistake

    def fill(self, value: str, options: Sequence[str] | None = None) -> None:
        """A value that is not among the options stays, so that it is not dropped in silence."""
        if isinstance(self.entry, Input):
            self.entry.value = value
            self.entry.cursor_position = len(value)
        else:
            offered = self.entry.options if options is None else options
            self.entry.offer(list(dict.fromkeys(filter(None, (*offered, value)))), value)

    def show_default(self, text: str | None) -> None:
        """What the job gets if nothing is entered, where the script or the environment sets that."""
        if isinstance(self.entry, Input):
            self.entry.placeholder = printable(text or self._placeholder or "")
        else:
            self.entry.labels = {USUAL: text} if text else {}
            self.entry.refresh()

    def show_mistake(self, text: str) -> None:
        if text or self._mistake.display:
            self._mistake.display = bool(text)
            self._mistake.update(paragraph(text, "bad"))
