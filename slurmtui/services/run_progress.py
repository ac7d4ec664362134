"""The progress of a run's submit, the locks on its steps, and resolving a submit that was interrupted."""

import asyncio
import math
import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from slurmtui.base.text import counted, first_few
from slurmtui.base.units import format_time
from slurmtui.errors import ConnectionLost, SlurmtuiError
from slurmtui.model.run import Part, PullState, Run, SubmitState, job_folder
from slurmtui.model.submission import SubmitResult
from slurmtui.schedulers.submit_once import SentElsewhere
from slurmtui.services.cluster import Cluster, cluster_of
from slurmtui.services.results_folder import take_folder

_ASK_AGAIN_AFTER = 60


async def accepted(cluster: Cluster, part: Part, job_id: str, siblings: Sequence[Part]) -> Part:
    """Returns the part with its job id and download folder.

    All parts of one submit share the first's folder.
    """
    destination = part.destination or next((other.destination for other in siblings if other.destination), "")
    if not destination and part.pull is not PullState.NONE:
        destination = await _new_destination(cluster, part, job_id)
    between = (part.sent_between[0], int(cluster.host.now()) + 1)
    return replace(
        part, sent=SubmitState.ACCEPTED, job_id=job_id, destination=destination, sent_between=between
    )


async def _new_destination(cluster: Cluster, part: Part, job_id: str) -> str:
    run = (await cluster.runs.store.runs([part.run])).get(part.run)
    to = run.results.to if run and run.results else None
    if to and await take_folder(cluster.runs.store, part, to):
        return to
    destination = str(job_folder(to or part.download_dir, cluster.name, job_id))
    earlier = (await cluster.runs.parts_by_id([job_id])).get(job_id, ())
    is_taken = any(
        other.destination == destination and other.pull in (PullState.TO_PULL, PullState.TO_PULL_BY_HANDLE)
        for other in earlier
    )
    # An earlier job with this id keeps its results.
    if is_taken or ((earlier or to) and await asyncio.to_thread(os.path.exists, destination)):
        destination += f"-{part.submit}"
    return destination


def describe_parts(parts: Sequence[Part]) -> str:
    """Returns what became of these parts, such as "alpha:7, beta:3, 4 tasks never submitted"."""
    phrases = first_few([part.ref for part in parts if part.sent is SubmitState.ACCEPTED], 10)
    for sent, what in (
        (SubmitState.UNCERTAIN, "that may have been submitted"),
        (SubmitState.NOT_YET, "not submitted yet"),
        (SubmitState.NEVER, "never submitted"),
    ):
        if tasks := sum(part.task_count for part in parts if part.sent is sent):
            phrases.append(f"{counted(tasks, 'task')} {what}")
    return ", ".join(phrases)


def submit_lock(submit: str) -> str:
    """Returns the name of the lock held while a submit's parts are sent, or looked up if interrupted."""
    return f"submit {submit}"


def pull_lock(part: Part) -> str:
    """Returns the name of the lock held while pulling the results that one submit has on one cluster."""
    return f"pull {part.submit} {part.identity} {part.workdir}"


def folder_lock(run: str) -> str:
    """Returns the name of the lock held while a run's folder is cleaned up, or a rerun in it is recorded."""
    return f"folder {run}"


async def resolve_interrupted(
    cluster: Cluster, unresolved: Sequence[Part], warn: Callable[[str], None]
) -> None:
    """Records and reports what became of submits whose process was stopped half way. It never makes a job.

    The cluster must be connected. An uncertain part on another cluster waits for a connection to that.
    """
    store = cluster.runs.store
    for run_tag, submit in dict.fromkeys((part.run, part.submit) for part in unresolved):
        if time.monotonic() - cluster.runs.lookup_failed_at.get(submit, -math.inf) < _ASK_AGAIN_AFTER:
            continue
        if not (claim := store.claims.take(submit_lock(submit))):
            continue
        try:
            # Read under the claim, as its own process may have finished meanwhile.
            parts = [part for part in await store.parts_of(run_tag) or () if part.submit == submit]
            run = (await store.runs([run_tag])).get(run_tag)
            if run and not all(part.is_resolved for part in parts):
                await _resolve(cluster, run, parts, warn)
        finally:
            claim.release()


async def _resolve(cluster: Cluster, run: Run, parts: list[Part], warn: Callable[[str], None]) -> None:
    before = list(parts)
    warnings: list[str] = []
    for index, part in enumerate(parts):
        is_here = cluster_of(part, [cluster]) and not cluster.config.read_only
        # A part that is not marked as sent can have been, if the disk was full. Parts are sent in order.
        is_next = all(earlier.sent is SubmitState.ACCEPTED for earlier in parts[:index])
        if is_here and not part.is_resolved and (is_next or part.sent is SubmitState.UNCERTAIN):
            parts[index] = await _looked_up(cluster, part, parts, warnings)
        if parts[index].sent is SubmitState.NOT_YET:
            parts[index] = replace(part, sent=SubmitState.NEVER)
    uncertain = [part for part in parts if not part.is_resolved]
    if uncertain:
        cluster.runs.lookup_failed_at[uncertain[0].submit] = time.monotonic()
    if (copy := _code_copy(run, parts[0])) and Path(copy).name.endswith(parts[0].submit):
        await asyncio.to_thread(shutil.rmtree, copy, ignore_errors=True)
    if parts != before or warnings:
        warn("\n".join([_report(run, parts), *warnings]))
        await cluster.runs.store.save(*parts)
        await cluster.runs.records.write(run.tag)


def _code_copy(run: Run, part: Part) -> str | None:
    return part.code_copy if part.is_rerun else run.code_copy


async def _looked_up(cluster: Cluster, part: Part, parts: Sequence[Part], warnings: list[str]) -> Part:
    """Returns the part as accepted or never sent, or unchanged if the scheduler cannot say.

    Adds `warnings`.
    """
    try:
        if result := await _job_of(cluster, part):
            warnings += result.warnings
            return await accepted(cluster, part, result.job_id, parts)
    except ConnectionLost:
        raise
    except SentElsewhere as error:
        warnings.append(str(error))
    except SlurmtuiError as error:
        if part.sent is SubmitState.UNCERTAIN:
            warnings.append(error.title)
        return part
    return replace(part, sent=SubmitState.NEVER)


async def _job_of(cluster: Cluster, part: Part) -> SubmitResult | None:
    submission = await cluster.runs.store.submission(part.tag)
    age = cluster.host.now() - part.sent_between[0]
    return await cluster.scheduler.find_submitted(submission, age) if submission else None


def _report(run: Run, parts: Sequence[Part]) -> str:
    when = format_time(parts[0].sent_between[0])[:-3]
    text = f'The submit of "{run.name}" at {when} was interrupted. '
    if all(part.sent is SubmitState.NEVER for part in parts):
        first = parts[0]
        has_code = _code_copy(run, first)
        return (
            text
            + f"No job was created on {first.cluster}."
            + (f" Code may be left in {first.cluster}:{first.workdir}" if has_code else "")
        )
    text += f"It created {describe_parts(parts)}."
    if waiting := sorted({part.cluster for part in parts if not part.is_resolved}):
        return f"{text} The next command that connects to {', '.join(waiting)} checks again."
    if any(part.sent is SubmitState.NEVER for part in parts):
        return f"{text} To run the whole sweep, cancel these jobs and submit it again."
    return text
