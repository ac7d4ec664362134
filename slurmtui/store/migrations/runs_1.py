"""Migrates to runs the submits that version 1 stored in the history and in the unfinished transfers."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.files import lock_file
from slurmtui.base.text import decode
from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.model.job_id import INDEX_LIST
from slurmtui.model.run import UNTAGGED, Part, PullSpec, PullState, Run, SubmitState
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import Sweep, TaskRange
from slurmtui.store.database import HISTORY, RUNS, Damaged, connect, create_private
from slurmtui.store.records import decode_nested
from slurmtui.store.runs import write_part

# Version 1 stored times by this machine's clock, and did not note the cluster's.
_CLOCKS_DIFFER_BY = 86400


class _Results(Struct):
    pull: tuple[str, ...]
    destination: str
    out_stem: str
    earlier_jobs: tuple[str, ...] = ()


class _Job(Struct):
    job_id: str
    submitted_at: int
    workdir: str
    sweep: Sweep | None = None
    share: TaskRange | None = None
    results: _Results | None = None
    split: str | None = None


class _Pull(Struct):
    runs: list[_Job]
    clean_up_tag: str | None = None


class _Transfer(Struct):
    version: int
    cluster: str
    harvest: _Pull
    identity: str = ""


def move_runs(folder: Path, from_history: bool, transfer_files: Sequence[Path]) -> None:
    """Moves the old records into runs, except damaged ones and transfers that a running slurmtui holds."""
    create_private(folder / RUNS.file_name)
    with ExitStack() as opened:
        runs = opened.enter_context(closing(connect(folder / RUNS.file_name, RUNS)))
        history = (
            opened.enter_context(closing(connect(folder / HISTORY.file_name, HISTORY)))
            if from_history
            else None
        )
        moved, unreadable = [], False
        with runs:
            runs.execute("BEGIN IMMEDIATE")
            for identity, record, submission, submit in _rows(history) if history else ():
                try:
                    _insert_job(
                        runs,
                        identity,
                        decode_nested(record, _Job),
                        decode_nested(submission, Submission),
                        submit,
                    )
                except Damaged:
                    unreadable = True
            for path in transfer_files:
                with suppress(FileNotFoundError, BlockingIOError, ValueError):
                    file = opened.enter_context(path.open("r+b"))
                    lock_file(file)
                    if (transfer := from_json(file.read(), _Transfer)).version == 1:
                        _insert_transfer(runs, transfer)
                        moved.append(path)
        for path in moved:
            path.unlink(missing_ok=True)
        if history:
            history.execute("ALTER TABLE runs RENAME TO unreadable_runs" if unreadable else "DROP TABLE runs")


def _rows(history: sqlite3.Connection) -> Iterator[tuple[str, bytes, bytes, int | None]]:
    """Yields the old rows, each with the submit time that the job cache has for its id."""
    query = """SELECT identity, number, id, record, submission FROM runs JOIN clusters ON cluster = number
        ORDER BY runs.rowid"""
    of_job = """SELECT record FROM jobs WHERE cluster = ?1 AND id = ?2 UNION ALL
        SELECT record FROM jobs WHERE cluster = ?1 AND family = ?2 AND family != id LIMIT 1"""
    for identity, number, job_id, record, submission in history.execute(query).fetchall():
        cached = history.execute(of_job, (number, decode(job_id))).fetchone()
        times = re.findall(rb'"(?:first_)?submit": ?([0-9]+)', cached[0]) if cached else []
        yield decode(identity), record, submission, min(map(int, times), default=None)


def _insert_job(
    runs: sqlite3.Connection,
    identity: str,
    job: _Job,
    submission: Submission | None,
    submit: int | None = None,
) -> Part:
    if known := _find(runs, identity, job.job_id, job):
        return known
    tag = (submission and submission.tag) or f"{UNTAGGED}{identity}-{job.job_id}-{job.submitted_at}"
    submit_tag = job.split or re.sub(r"(-[0-9a-f]{8})-[0-9]{4}$", r"\1", tag)
    results = job.results
    first = _find(runs, identity, results.earlier_jobs[0], None) if results and results.earlier_jobs else None
    run = Run(
        tag=first.run if first else submit_tag,
        name=Path(submission.file_name).stem if submission else "job",
        created_at=job.submitted_at,
        sweep=job.sweep,
        results=PullSpec(pull=results.pull, out_stem=results.out_stem) if results else None,
    )
    exact = submit is not None and abs(submit - job.submitted_at) < _CLOCKS_DIFFER_BY
    middle, slack = (submit, 0) if submit and exact else (job.submitted_at, _CLOCKS_DIFFER_BY)
    part = Part(
        tag=tag,
        run=run.tag,
        submit=submit_tag,
        cluster="",
        identity=identity,
        place="",
        workdir=job.workdir,
        array=_array_of(job, submission),
        share=job.share,
        sent=SubmitState.ACCEPTED,
        sent_between=(middle - slack, middle + slack),
        job_id=job.job_id,
        destination=results.destination if results else "",
        pull=PullState.DONE if results else PullState.NONE,
    )
    runs.execute("INSERT OR IGNORE INTO runs VALUES (?, ?)", (run.tag, to_json(run)))
    if submission:
        runs.execute("REPLACE INTO submissions VALUES (?, ?)", (tag, to_json(submission)))
    write_part(runs, part)
    return part


def _insert_transfer(runs: sqlite3.Connection, transfer: _Transfer) -> None:
    parts = [_insert_job(runs, transfer.identity, job, None) for job in transfer.harvest.runs]
    for part in parts:
        write_part(
            runs, replace(part, cluster=transfer.cluster, submit=parts[0].submit, pull=PullState.TO_PULL)
        )
        (record,) = runs.execute("SELECT record FROM runs WHERE tag = ?", (part.run,)).fetchone()
        if (run := decode_nested(record, Run)).results and transfer.harvest.clean_up_tag:
            run = replace(run, results=replace(run.results, clean_up=True))
            runs.execute("UPDATE runs SET record = ? WHERE tag = ?", (to_json(run), run.tag))


def _find(runs: sqlite3.Connection, identity: str, job_id: str, job: _Job | None) -> Part | None:
    """Returns the last part with this id. With `job`, it must also match that job's time and folder."""
    rows = runs.execute("SELECT record FROM parts WHERE job_id = ? ORDER BY number DESC", (job_id,))
    for part in (decode_nested(record, Part) for (record,) in rows.fetchall()):
        near = not job or abs(sum(part.sent_between) // 2 - job.submitted_at) <= _CLOCKS_DIFFER_BY
        if part.identity == identity and near and (not job or job.workdir == part.workdir):
            return part
    return None


def _array_of(job: _Job, submission: Submission | None) -> str | None:
    """Returns the array's indexes, if slurmtui wrote them. Otherwise the scheduler is asked when needed."""
    is_a_rerun = (
        not re.search("-[0-9]{4}$", submission.tag)
        if submission
        else job.results and job.results.earlier_jobs
    )
    if job.share and not is_a_rerun and not (submission and submission.native_options):
        return job.share.array.partition("%")[0]
    if submission is None:
        return None
    found = re.findall(rf"(?m)^#SBATCH --array=({INDEX_LIST})", decode(submission.script))
    found += re.findall(rf"(?m)^--array[=\n]({INDEX_LIST})", "\n".join(submission.native_options))
    return str(found[-1]) if found else None
