"""Which spans of a cluster's accounting history have been read. Times are by this machine's clock."""

from msgspec import Struct
from msgspec.structs import replace

Span = tuple[float, float]

# After an outage the controller hands accounting its backlog, which takes a while.
_BACKLOG_SECONDS = 600
_BACKLOG_MAX_AGE = 86400


class Coverage(Struct, frozen=True):
    """The spans of time for which accounting has been read."""

    spans: tuple[Span, ...] = ()
    """The spans, oldest first. They do not overlap."""
    doubt_from: float = 0
    doubt_ends: float = 0
    """Until this moment, nothing after `doubt_from` counts as read."""

    def including(self, since: float, until: float, now: float) -> "Coverage":
        """Returns the coverage with this span added, once accounting has answered for it."""
        if now < self.doubt_ends:
            until = min(until, self.doubt_from)
        spans: list[Span] = []
        for first, last in sorted((*self.between(0, now).spans, (since, until))):
            if spans and first <= spans[-1][1]:
                spans[-1] = (spans[-1][0], max(last, spans[-1][1]))
            elif first < last:
                spans.append((first, last))
        return replace(self, spans=tuple(spans))

    def between(self, since: float, now: float) -> "Coverage":
        """Returns the coverage from `since` on, less any span that ends in the future, by a wrong clock."""
        return replace(
            self, spans=tuple((max(first, since), last) for first, last in self.spans if since < last <= now)
        )

    def joined(self, other: "Coverage", now: float) -> "Coverage":
        result = replace(max(self, other, key=lambda coverage: coverage.doubt_ends), spans=self.spans)
        for since, until in other.spans:
            result = result.including(since, until, now)
        return result

    def after_failure(self, now: float) -> "Coverage":
        """Returns the coverage after accounting has failed. For a while, nothing newer counts as read."""
        if now < self.doubt_ends:
            return replace(self, doubt_ends=now + _BACKLOG_SECONDS)
        read_until = self.spans[-1][1] if self.spans else 0
        since = max(read_until, now - _BACKLOG_MAX_AGE)
        return replace(self, doubt_from=since, doubt_ends=now + _BACKLOG_SECONDS)

    def newest_gap(self, since: float, until: float) -> Span | None:
        for first, last in reversed(self.spans):
            if last < until:
                since = max(since, last)
                break
            until = min(until, first)
        return (since, until) if since < until else None
