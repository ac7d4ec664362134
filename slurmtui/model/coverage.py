"""Which stretches of a cluster's history have been read. Times are by this machine's clock."""

from msgspec import Struct
from msgspec.structs import replace

Span = tuple[float, float]

# After an outage the controller hands accounting its backlog, which takes a while.
_DOUBT_LASTS = 600
_DOUBT_REACHES_BACK = 86400
# Consecutive queries overlap, so a stretch that begins less long ago is read twice anyway.
_READ_TWICE_ANYWAY = 900


class Coverage(Struct, frozen=True):
    spans: tuple[Span, ...] = ()
    """Oldest first, and apart from each other."""
    doubt_from: float = 0
    doubt_ends: float = 0
    """Until this moment, nothing after `doubt_from` counts as read."""
    read_once: Span | None = None
    """A stretch that may have been read just after an outage that nobody saw, before the backlog came."""
    read_again_at: float = 0

    def including(self, since: float, until: float, now: float) -> "Coverage":
        """After accounting has answered for this span."""
        once, again_at = self.read_once, self.read_again_at
        if once and now >= again_at and since < once[1] <= until:
            once = (once[0], since) if once[0] < since else None
        new = self.between(0, now).newest_gap(max(since, now - _DOUBT_REACHES_BACK), until)
        if new and new[0] < now - _READ_TWICE_ANYWAY and now >= self.doubt_ends:
            once, again_at = _around(once, new), now + _DOUBT_LASTS
        return replace(self._with_span(since, until, now), read_once=once, read_again_at=again_at)

    def trusted(self, now: float) -> "Coverage":
        """Without what is due to be read a second time."""
        whole = self.between(0, now)
        if not self.read_once or now < self.read_again_at:
            return whole
        since, until = self.read_once
        before = ((first, min(last, since)) for first, last in whole.spans if first < since)
        return replace(whole, spans=(*before, *whole.between(until, now).spans))

    def _with_span(self, since: float, until: float, now: float) -> "Coverage":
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
        """A span that ends in the future was timed by a wrong clock, and is not believed."""
        return replace(
            self, spans=tuple((max(first, since), last) for first, last in self.spans if since < last <= now)
        )

    def joined(self, other: "Coverage", now: float) -> "Coverage":
        result = replace(
            max(self, other, key=lambda each: each.doubt_ends),
            spans=self.spans,
            read_once=_around(self.read_once, other.read_once),
            read_again_at=max(self.read_again_at, other.read_again_at),
        )
        for since, until in other.spans:
            result = result._with_span(since, until, now)
        return result

    def after_failure(self, now: float) -> "Coverage":
        if now < self.doubt_ends:
            return replace(self, doubt_ends=now + _DOUBT_LASTS)
        read_until = self.spans[-1][1] if self.spans else 0
        since = max(read_until, now - _DOUBT_REACHES_BACK)
        return replace(self, doubt_from=since, doubt_ends=now + _DOUBT_LASTS)

    def newest_gap(self, since: float, until: float) -> Span | None:
        for first, last in reversed(self.spans):
            if last < until:
                since = max(since, last)
                break
            until = min(until, first)
        return (since, until) if since < until else None


def _around(one: Span | None, other: Span | None) -> Span | None:
    return (min(one[0], other[0]), max(one[1], other[1])) if one and other else one or other
