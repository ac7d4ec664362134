"""What an action did to each job, which is not always what was asked."""

from enum import Enum

from msgspec import Struct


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
        return f"{self.ref} {self.message}"
