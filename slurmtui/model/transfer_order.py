"""A transfer as it was asked for, which is all that is needed to take it up again."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

ORDER_VERSION = 1


class Order(Struct, frozen=True, kw_only=True):
    version: int = ORDER_VERSION
    direction: Literal["download", "upload"]
    cluster: str
    identity: str = ""
    """Of where the cluster's config pointed, since its name can change or go to another."""
    sources: Annotated[tuple[str, ...], Meta(min_length=1)]
    destination: str
    after_job: str | None = None
    """It waits for this job to end. Its sources are then patterns, which start at `workdir`."""
    workdir: str | None = None
