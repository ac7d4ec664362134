"""What an action did to each job, which is not always what was asked."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum

from msgspec import Struct

from slurmtui.model.job_id import short_id


class Effect(Enum):
    DONE = "done"
    UNDER_WAY = "under way"
    NOT_NEEDED = "not needed"
    FAILED = "failed"


class Outcome(Struct, frozen=True):
    ref: str
    effect: Effect
    message: str

    def __str__(self) -> str:
        return f"{short_id(self.ref)} {self.message}"


def sum_up(outcomes: Sequence[Outcome]) -> str:
    """Such as "2 cancelled, 1 had already finished"."""
    if len(outcomes) == 1:
        return str(outcomes[0])
    counts = Counter(re.split(r" \(|: ", outcome.message)[0] for outcome in outcomes)
    return ", ".join(
        f"{count:,} {_plural(message) if count > 1 else message}" for message, count in counts.most_common()
    )


def _plural(message: str) -> str:
    return re.sub(
        r"\b(?:was|is|has)\b", lambda verb: {"was": "were", "is": "are", "has": "have"}[verb[0]], message
    )
