"""A transfer as it was asked for, which is all that is needed to take it up again."""

from typing import Literal

from msgspec import Struct

ORDER_VERSION = 1


class Order(Struct, frozen=True, kw_only=True):
    version: int = ORDER_VERSION
    direction: Literal["download", "upload"]
    cluster: str
    """Its name then. The store adds what tells it from another of that name."""
    identity: str = ""
    sources: tuple[str, ...]
    destination: str
    after_job: str | None = None
    """It waits for this job to end. Its sources are then patterns, which start at `workdir`."""
    workdir: str | None = None
