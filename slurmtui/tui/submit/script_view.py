"""The exact script that the form would submit, under what goes with it."""

import asyncio

from msgspec.structs import replace
from rich.segment import Segment
from textual.geometry import Size
from textual.strip import Strip

from slurmtui.base.text import counted, printable
from slurmtui.services.browse.preview import Line, preview_of
from slurmtui.services.logs.screen import wrapped
from slurmtui.services.submit.plan import Plan
from slurmtui.tui.widgets.lines import LineView

_SHOWN_BYTES = 32 << 10


class ScriptView(LineView):
    def __init__(self) -> None:
        super().__init__()
        self._lines: list[Line] = []
        self._wrapped: list[Line] = []

    async def show_plan(self, plan: Plan) -> None:
        spec, submission = plan.request.spec, plan.parts[0].submission
        facts = [f"In {submission.place}"]
        sent = replace(submission, native_options=plan.parts[0].options)
        facts += [f"With {sent.as_words}"] if sent.native_options or sent.arguments else []
        facts += filter(None, [plan.parts[0].inherited])
        facts += [f"After {' '.join(job.id for job in plan.request.after)}"] if plan.request.after else []
        facts += [f"A sweep of {counted(spec.sweep.task_count, 'task')}"] if spec.sweep else []
        facts += [f"Uploads {spec.code}"] if spec.code else []
        facts += (
            [f"Pulls {' '.join(spec.pull)}" + (", then cleans up" if spec.clean_up else "")]
            if spec.pull
            else []
        )
        name, shown = plan.parts[0].native_file or ("script", plan.parts[0].shown)
        whole = len(shown) <= _SHOWN_BYTES
        preview = await asyncio.to_thread(preview_of, name, shown[:_SHOWN_BYTES], whole=whole)
        lines: list[Line] = [[(printable(fact), "muted")] for fact in facts]
        lines += ([(printable(notice), "warning")] for notice in plan.notices)
        self._lines = [*lines, [], *preview.lines]
        if not whole:
            self._lines.append([("… and more, which --dry-run prints", "muted")])
        self.on_resize()

    def show_words(self, text: str) -> None:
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
            Segment(text, self.tone(look if isinstance(look, str) else "plain"))
            for text, look in parts
            if text
        )
