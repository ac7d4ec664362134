"""Prepares a rerun for a program, which must answer beforehand what the `rerun` command would ask."""

from collections.abc import Sequence

from slurmtui.api.reporting import warn
from slurmtui.base.text import printable_lines
from slurmtui.errors import ActionFailed, NoWorkdir, UsageError
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.submit.request import RerunSource
from slurmtui.services.submit.rerun_failed import prepare_sweep
from slurmtui.services.workspace import Workspace

_MOST_LISTED = 20


async def rerun_source(
    workspace: Workspace,
    named: Sequence[ResolvedJob],
    *,
    failed: bool,
    code: str | None,
    more: bool,
    options: Sequence[str],
    inexact: bool,
) -> RerunSource:
    rerun = await prepare_sweep(workspace, named, only_failed=failed)
    if code is None and (changes := rerun.all_changes):
        raise UsageError(
            printable_lines(changes.summary),
            printable_lines("\n".join(changes.lines(_MOST_LISTED))),
            'Pass code="new" for the code as it is now, or code="same" for the code as it was.',
        )
    if rerun.uncertainties and not inexact:
        raise ActionFailed(
            f"How {rerun.job.ref} was submitted is not known exactly",
            printable_lines("\n".join(rerun.uncertainties)),
            printable_lines(f"If this is right, pass inexact=True: {rerun.original.as_words}"),
        )
    new_code = code == "new" or rerun.can_upload_the_same
    if not new_code and (lost := rerun.lost_snapshot):
        raise NoWorkdir(lost.title, lost.detail, 'Pass code="new" to upload the code as it is now.')
    source = rerun.origin(only_failed=failed, more=more, options=options, new_code=new_code)
    proposal = rerun.proposal + (" Pass more=True to request that." if rerun.more and not more else "")
    copies = (each.second_copy(source, only_failed=failed) for each in (rerun, *rerun.others))
    for warning in filter(None, (*copies, *rerun.warnings, proposal)):
        warn(warning)
    return source
