"""The launches that the submit form offers again."""

from msgspec import Struct

from slurmtui.base.versioned_json import to_json
from slurmtui.model.run import FormValues, SubmitState
from slurmtui.services.cluster import cluster_of
from slurmtui.services.submit.draft import OPTIONS, WHAT
from slurmtui.services.workspace import Workspace

_MOST_OFFERED = 20
_MOST_READ = 200


class RecentLaunch(Struct, frozen=True):
    """A launch from the form or from `submit` on this machine."""

    tag: str
    submitted_at: int
    clusters: tuple[str, ...]
    """Today's names of its clusters. One that the config no longer has is left out."""
    form: FormValues

    @property
    def summary(self) -> str:
        """The script or command, and then whatever else was given."""
        values = dict(self.form.values)
        what = values.pop(WHAT, "")
        words = [what if self.form.kind == "command" else what.rpartition("/")[2]]
        words += (values.pop(field, "") for field in ("arguments", OPTIONS))
        words += (f"{field.rpartition('.')[2]}={text}" for field, text in values.items())
        return " ".join(filter(None, words))


async def recent_launches(workspace: Workspace) -> list[RecentLaunch]:
    """Returns the latest launches that made a job, newest first. One that was repeated appears once."""
    found: dict[str, RecentLaunch] = {}
    for run in await workspace.runs.latest_with_forms(_MOST_READ):
        parts = await workspace.runs.parts_of(run.tag) or ()
        if run.form and (sent := [part for part in parts if part.sent is SubmitState.ACCEPTED]):
            clusters = filter(None, (cluster_of(part, workspace.clusters) for part in sent))
            names = tuple(dict.fromkeys(cluster.name for cluster in clusters))
            launch = RecentLaunch(run.tag, run.created_at, names, run.form)
            found.setdefault(to_json((names, run.form)), launch)
        if len(found) == _MOST_OFFERED:
            break
    return list(found.values())
