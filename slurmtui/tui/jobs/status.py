"""The words above the grid: each cluster's state, the tally, and what is wrong."""

import time
from collections import Counter
from collections.abc import Sequence

from textual.content import Content

from slurmtui.base.text import counted
from slurmtui.base.units import format_age
from slurmtui.model.job import Job, State
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.tui.look import STATE_LOOKS, STATE_TALLY, error_text, line


def badge(snapshot: Snapshot) -> Content:
    name = snapshot.cluster
    age = f"{format_age(time.time() - snapshot.polled_at)} old" if snapshot.polled_at else None
    match snapshot.health:
        case Health.LIVE:
            return line("● ", "good") + line(name)
        case Health.CONNECTING:
            return line(f"◌ {name} {age}, connecting" if age else f"◌ {name} connecting", "muted")
        case Health.RETRYING:
            return line(f"◌ {name} {age or 'unreachable'}", "warning")
        case Health.NEEDS_PERSON:
            return line(f"✗ {name} {age or 'not logged in'}", "bad")


def badges(snapshots: Sequence[Snapshot], width: int) -> Content:
    """With little room, the clusters that are well are only counted."""
    each = Content("   ").join(map(badge, snapshots))
    unwell = [badge(snapshot) for snapshot in snapshots if snapshot.health is not Health.LIVE]
    if each.cell_length > width and (well := len(snapshots) - len(unwell)):
        each = Content("   ").join([line("● ", "good") + line(f"{well} live"), *unwell])
    return each.truncate(max(0, width), ellipsis=True)


def tally_line(counts: Counter[State]) -> Content:
    return line(" · ", "muted").join(
        line(f"{count:,} {label}", tone)
        for label, states, tone in STATE_TALLY
        if (count := sum(counts[state] for state in states))
    )


def job_line(job: Job) -> Content:
    """Says whose pane it is while the grid is out of sight."""
    return line(f"{job.ref}  ", "muted") + line(f"{job.name}  ", bold=True) + line(*STATE_LOOKS[job.state])


def what_next(snapshot: Snapshot, refresh_key: str) -> str:
    return f"Press {refresh_key} to log in." if snapshot.health is Health.NEEDS_PERSON else "Trying again."


def problem_lines(snapshots: Sequence[Snapshot], refresh_key: str, *, brief: bool) -> Content:
    """In full for a failed login, which only the person can mend."""
    parts = []
    for snapshot in snapshots:
        parts += [line(note, "warning") for note in snapshot.notes]
        if snapshot.error is None:
            continue
        if brief or (snapshot.health is Health.RETRYING and snapshot.polled_at and not snapshot.remembered):
            title = line(snapshot.error.title.rstrip(".") + ".", "warning")
            parts.append(title + line(f" {what_next(snapshot, refresh_key)}", "muted"))
        else:
            # A hint of several lines can end in one to be copied.
            gap = Content("\n" if "\n" in snapshot.error.hint else "")
            then = line(f"{'' if gap else ' '}{what_next(snapshot, refresh_key)}", "accent")
            parts.append(error_text(snapshot.error) + gap + then)
    return Content("\n").join(parts)


def cluster_report(snapshots: Sequence[Snapshot]) -> Content:
    sections = []
    for snapshot in snapshots:
        parts = [badge(snapshot)]
        if snapshot.polled_at:
            age = format_age(time.time() - snapshot.polled_at)
            parts[0] += line(f"   {counted(len(snapshot.jobs), 'job')}, as of {age} ago", "muted")
        if snapshot.error:
            parts.append(error_text(snapshot.error))
        sections.append(Content("\n").join([*parts, *(line(note, "warning") for note in snapshot.notes)]))
    return Content("\n\n").join(sections) or line("No cluster is configured.", "muted")


def why_empty(snapshots: Sequence[Snapshot], submit_key: str, add_key: str, window: str) -> str:
    if not snapshots:
        return f"No cluster is configured. Press {add_key} to add one."
    if waiting := [snapshot.cluster for snapshot in snapshots if snapshot.health is Health.CONNECTING]:
        return f"Connecting to {', '.join(waiting)}…"
    if not (live := [snapshot for snapshot in snapshots if snapshot.health is Health.LIVE]):
        return "No cluster has answered, so there are no jobs to show."
    if any(snapshot.loading_history for snapshot in live):
        return "No jobs in the queue. Reading the history…"
    names = ", ".join(snapshot.cluster for snapshot in live)
    return f"No jobs on {names} in the {window}. Press {submit_key} to submit one."
