"""A submit as a command or the API names it, and how that becomes a request to plan."""

import os
import shlex

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.config.job_file import is_job_file
from slurmtui.config.paths import local_path
from slurmtui.errors import UsageError
from slurmtui.model.run import (
    FormValues,
)
from slurmtui.model.spec import JobSpec
from slurmtui.services.submit.job_source import spec_from_file
from slurmtui.services.submit.request import PlanRequest


class SubmitRequest(Struct, frozen=True, kw_only=True):
    """A script or job file to submit, as the user named it."""

    file: str
    on_cluster: bool = False
    workdir: str | None = None
    """The working directory. By default the folder of a script on the cluster, else the home folder."""
    code: str | None = None
    """A local folder, in a snapshot of which the job runs."""
    native_options: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()

    async def read(self) -> PlanRequest:
        request = self.applied_to(await spec_from_file(self.file, on_cluster=self.on_cluster))
        request = replace(request, form=self._as_form(request.spec))
        return replace(request, job_file=str(local_path(self.file))) if is_job_file(self.file) else request

    def applied_to(self, spec: JobSpec) -> PlanRequest:
        if self.arguments and not spec.script:
            raise UsageError("Arguments are for a script", hint="Write them into the job file's command.")
        spec = replace(spec, workdir=self.workdir or spec.workdir, arguments=self.arguments or spec.arguments)
        return PlanRequest(spec=self._with_code(spec), native_options=self.native_options)

    def _as_form(self, spec: JobSpec) -> FormValues:
        # In the form, options replace those of a job file.
        options = (*spec.resources.native, shlex.join(self.native_options)) if self.native_options else ()
        values = {
            "what": self.file if self.on_cluster else str(local_path(self.file)),
            "arguments": shlex.join(self.arguments),
            "workdir": self.workdir,
            "code.path": self.code and spec.code,
            "resources.native": " ".join(options),
        }
        return FormValues(
            kind="remote_script" if self.on_cluster else "script",
            values={field: text for field, text in values.items() if text},
            path=str(local_path("job.toml")),
        )

    def _with_code(self, spec: JobSpec) -> JobSpec:
        if self.code is None:
            return spec
        folder = str(local_path(self.code))
        if not self.code or not os.path.isdir(folder):
            raise UsageError(
                f"{self.code or repr('')} is not a folder on this machine",
                hint="Name the folder of code to upload, such as a dot for this one.",
            )
        if spec.input_files and folder != spec.code:
            raise UsageError(
                "The sweep's files were looked for outside that folder of code",
                hint="Name the folder in the job file instead, as `path` under [code].",
            )
        return replace(spec, code=folder)
