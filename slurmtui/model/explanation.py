"""Why a job waits, or why it failed, with the facts."""

from msgspec import Struct

from slurmtui.base.units import format_time
from slurmtui.model.change import Change
from slurmtui.model.diagnosis import Cause
from slurmtui.model.job_report import iso_time


class Explanation(Struct, frozen=True, kw_only=True):
    headline: str | None = None
    facts: tuple[str, ...] = ()
    estimated_start: int | None = None
    place: tuple[int, int] | None = None
    """In its partition's queue, and the length of that."""
    causes: tuple[Cause, ...] = ()
    events: tuple[str, ...] = ()
    cure: Change | None = None
    """What would let a job start that otherwise never will."""

    @property
    def lines(self) -> list[str]:
        """All but the headline and the events."""
        lines = [*map(str, self.causes), *self.facts]
        if self.place:
            place, length = self.place
            lines.append(f"Number {place:,} of the {length:,} that you can see waiting for its partition")
        if self.estimated_start:
            lines.append(f"The scheduler expects it to start by {format_time(self.estimated_start)[:-3]}")
        return lines

    def as_json(self) -> dict[str, object]:
        return {
            "explanation": self.headline,
            "facts": list(self.facts),
            "events": list(self.events),
            "estimated_start": iso_time(self.estimated_start),
            "queue_position": self.place[0] if self.place else None,
            "causes": [{"cause": cause.words, "tasks": list(cause.tasks)} for cause in self.causes],
        }
