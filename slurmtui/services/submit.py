"""Submits one script or job file to one cluster, with no questions."""

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.errors import UsageError
from slurmtui.model.spec import JobSpec
from slurmtui.model.submission import Receipt
from slurmtui.services.cluster import Cluster
from slurmtui.services.submitting.planning import Request, plan, spec_from_file
from slurmtui.services.submitting.sending import Sending


class SubmitRequest(Struct, frozen=True, kw_only=True):
    file: str
    on_cluster: bool = False
    workdir: str | None = None
    """By default the folder of a script on the cluster, else the home folder."""
    native_options: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()

    async def read(self) -> Request:
        return self.applied_to(await spec_from_file(self.file, on_cluster=self.on_cluster))

    def applied_to(self, spec: JobSpec) -> Request:
        if self.arguments and not spec.script:
            raise UsageError("Arguments are for a script", hint="Write them into the job file's command.")
        spec = replace(spec, workdir=self.workdir or spec.workdir, arguments=self.arguments or spec.arguments)
        return Request(spec=spec, native_options=self.native_options)


async def submit(cluster: Cluster, asked: SubmitRequest) -> Receipt:
    """For what has neither code to upload nor results to pull."""
    cluster.refuse_if_read_only()
    sending = Sending("")
    await sending.send(await plan([cluster], await asked.read()))
    return replace(sending.receipts[0], notices=tuple(sending.notices))
