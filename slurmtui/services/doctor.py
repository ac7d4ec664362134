"""Checks a cluster step by step, and changes nothing on it."""

from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, StrEnum

from msgspec import Struct

from slurmtui.base.text import counted
from slurmtui.errors import HostKeyNotTrusted, LoginNeeded, NotFound, SlurmtuiError, Unreachable
from slurmtui.model.job import Job
from slurmtui.remote.ssh.config import resolve_route
from slurmtui.schedulers.base import NoHistory
from slurmtui.schedulers.capabilities import ChecksSetup, History
from slurmtui.services.cluster import Cluster
from slurmtui.services.detached_watch import find_watcher
from slurmtui.services.local import THIS_MACHINE
from slurmtui.services.logins import shared_logins
from slurmtui.services.workspace import Workspace

_HISTORY_WINDOW = 3600


class CheckStep(StrEnum):
    """The steps between a config and a cluster's files, in the order in which they are checked."""

    CONFIG = "config"
    RESOLVE = "resolve"
    REACH = "reach"
    HOST_KEY = "host key"
    LOGIN = "login"
    SHELL = "shell"
    SCHEDULER = "scheduler"
    ACCOUNTING = "accounting"
    FILES = "files"


class Verdict(Enum):
    """How a check went. The value is its symbol."""

    PASSED = "✓"
    WARNING = "!"
    FAILED = "✗"
    SKIPPED = "-"


class Check(Struct, frozen=True):
    """The result of one step."""

    step: str
    verdict: Verdict
    finding: str
    error: SlurmtuiError | None = None
    """Set when it failed."""

    def __str__(self) -> str:
        return f"{self.verdict.value} {self.step:<11}{self.finding}"


def passed(step: str, finding: str) -> Check:
    return Check(step, Verdict.PASSED, finding)


def failed(step: str, error: SlurmtuiError) -> Check:
    return Check(step, Verdict.FAILED, error.title, error)


Report = Callable[[Check], object]

_SSH_STEPS = (CheckStep.REACH, CheckStep.HOST_KEY, CheckStep.LOGIN)


async def run_checks(workspace: Workspace, cluster: Cluster, report: Report) -> SlurmtuiError | None:
    """Reports every step, and returns the first failure. The steps after that are not tried."""
    checks: list[Check] = []

    def record(check: Check) -> None:
        checks.append(check)
        report(check)

    configured = cluster.name in workspace.config.clusters
    record(
        passed(
            CheckStep.CONFIG,
            str(workspace.config_path) if configured else "not in the config file, so the defaults apply",
        )
    )
    steps: Sequence[str] = list(CheckStep)
    if isinstance(scheduler := cluster.scheduler, ChecksSetup):
        steps = [CheckStep.CONFIG, *scheduler.setup_steps]
        try:
            async for text, is_warning in scheduler.check_setup():
                record(Check(steps[len(checks)], Verdict.WARNING if is_warning else Verdict.PASSED, text))
        except SlurmtuiError as error:
            record(failed(steps[len(checks)], error))
    elif (
        await check_connection(cluster, record)
        and await check_scheduler(cluster, record)
        and await _attempt(CheckStep.ACCOUNTING, _accounting(cluster), record)
        and await _attempt(CheckStep.FILES, _files(cluster), record)
    ):
        return None
    for step in steps[steps.index(checks[-1].step) + 1 :]:
        report(Check(step, Verdict.SKIPPED, "not checked"))
    return checks[-1].error


async def what_is_running() -> list[Check]:
    """Returns a line for each shared login, and for the watcher in the background."""
    checks = []
    try:
        for login in await shared_logins():
            checks.append(
                Check(CheckStep.LOGIN, Verdict.PASSED if login.status else Verdict.WARNING, str(login))
            )
        if watcher := await find_watcher():
            checks += [passed("watcher", str(watcher)), passed("its log", watcher.log)]
    except SlurmtuiError as error:
        checks.append(Check("sharing", Verdict.WARNING, f"{error.title}. {error.detail} {error.hint}"))
    return checks


async def check_connection(cluster: Cluster, report: Report) -> bool:
    """Reports the steps from resolving the address to running a command. Returns whether all passed."""
    if not await _attempt(CheckStep.RESOLVE, _route(cluster), report):
        return False
    failure = None
    try:
        await cluster.connect()
    except SlurmtuiError as error:
        failure = error
    if failure and not cluster.host.connected:
        # These steps are one exchange, which may have ended at a jump host or before it began.
        step = _step_at_fault(failure)
        for earlier in _SSH_STEPS[: _SSH_STEPS.index(step)]:
            report(passed(earlier, "no problem found"))
        report(failed(step, failure))
        return False
    borrowed = cluster.host.shared and cluster.host.shared.borrowed
    login = f"shared by process {borrowed.status.pid}" if borrowed else "accepted"
    for step, finding in zip(_SSH_STEPS, ("the server answers", "trusted", login), strict=True):
        report(Check(step, Verdict.SKIPPED, "not needed") if cluster.local else passed(step, finding))
    if failure:
        report(failed(CheckStep.SHELL, failure))
        return False
    report(passed(CheckStep.SHELL, f"runs commands as {cluster.host.account.user}"))
    return True


async def check_scheduler(cluster: Cluster, report: Report) -> bool:
    return await _attempt(CheckStep.SCHEDULER, _scheduler(cluster), report)


async def _attempt(step: CheckStep, checking: Awaitable[Check], report: Report) -> bool:
    try:
        check = await checking
    except SlurmtuiError as error:
        check = failed(step, error)
    report(check)
    return check.error is None


def _step_at_fault(error: SlurmtuiError) -> CheckStep:
    asks_about_a_fingerprint = isinstance(error, LoginNeeded) and "SHA256:" in error.detail
    if isinstance(error, HostKeyNotTrusted) or asks_about_a_fingerprint:
        return CheckStep.HOST_KEY
    return CheckStep.REACH if isinstance(error, Unreachable) else CheckStep.LOGIN


async def _route(cluster: Cluster) -> Check:
    if cluster.local:
        return passed(CheckStep.RESOLVE, THIS_MACHINE)
    *jumps, target = await resolve_route(cluster.name, cluster.config)
    via = "".join(f", through {jump.alias}" for jump in jumps)
    return passed(CheckStep.RESOLVE, f"{target.user}@{target.host_and_port}{via}")


async def _scheduler(cluster: Cluster) -> Check:
    # The listing comes first: where the scheduler is missing, its error says how to fix that.
    jobs = (await cluster.scheduler.list_jobs()).jobs
    _check_times(cluster, jobs)
    active = sum(job.active for job in jobs)
    version = await cluster.scheduler.version() or cluster.config.scheduler
    return passed(CheckStep.SCHEDULER, f"{version}, with {counted(active, 'active job')} of yours")


async def _accounting(cluster: Cluster) -> Check:
    if not isinstance(cluster.scheduler, History):
        return Check(CheckStep.ACCOUNTING, Verdict.SKIPPED, "not needed")
    try:
        listing = await cluster.scheduler.list_history(_HISTORY_WINDOW)
    except NoHistory as error:
        return Check(CheckStep.ACCOUNTING, Verdict.WARNING, error.title)
    _check_times(cluster, listing.jobs)
    return passed(CheckStep.ACCOUNTING, f"{counted(len(listing.jobs), 'job')} in the last hour")


def _check_times(cluster: Cluster, jobs: Sequence[Job]) -> None:
    if jobs and not any(job.submit or job.start for job in jobs):
        raise Unreachable(
            f"The times of jobs on {cluster.name} cannot be read",
            "They come in an unknown format or time zone, as when a site wraps the scheduler's commands.",
            'Put the real commands first, with setup = "PATH=/usr/bin:$PATH" or the like. If the wrapper '
            'only has its own time zone, name that: setup = "export TZ=Europe/Berlin".',
        )


async def _files(cluster: Cluster) -> Check:
    home, files_host = cluster.host.account.home, cluster.config.files_host
    if cluster.path_map:
        home = cluster.start_folder
        if not cluster.path_map.reaches(home):
            return Check(
                CheckStep.FILES, Verdict.WARNING, f"{home} cannot be reached. {cluster.path_map.how_to_reach}"
            )
    try:
        await cluster.files.list(home)
    except NotFound as error:
        if files_host is None or cluster.path_map:
            raise
        # A transfer node may mount the scratch folders alone.
        return Check(CheckStep.FILES, Verdict.WARNING, error.title)
    return passed(CheckStep.FILES, f"{home} can be listed" + (f" on {files_host}" if files_host else ""))
