"""A submission to a scheduler, its result, and the clean-up of a batch script's text."""

import posixpath
import shlex
from codecs import BOM_UTF8

from msgspec import Struct

from slurmtui.base.text import encoding_of
from slurmtui.errors import UsageError

# Slurm's own default limit (max_script_size).
MAX_SCRIPT_BYTES = 4 * 1024 * 1024

_INTERPRETERS = {".py": "python", ".r": "Rscript", ".jl": "julia", ".pl": "perl", ".rb": "ruby"}


class NotABatchScript(UsageError):
    """A program's source was submitted. `command` would run it in its own folder."""

    def __init__(self, path: str, interpreter: str) -> None:
        self.command = shlex.join([interpreter, posixpath.basename(path)])
        super().__init__(
            f"{path} is not a batch script, as it has no #! line",
            hint=f'Submit a job.toml beside it that has: command = "{self.command}" and code.path = "."',
        )


class Submission(Struct, frozen=True, kw_only=True):
    """A script and its options, ready to give to a scheduler."""

    script: bytes
    file_name: str
    """Names the job, unless the script or an option does."""
    workdir: str
    """The working directory. Empty where that is left to a container's image."""
    path: str | None = None
    """Where exactly these bytes already are on the cluster, if anywhere."""
    native_options: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    after_success: tuple[str, ...] = ()
    after_end: tuple[str, ...] = ()
    """The ids of jobs that it waits for."""
    tag: str = ""
    """The tag that makes a submit idempotent: sent twice with one tag, it makes one job."""
    is_rerun: bool = False
    """Whether it is a rerun, which runs beside the job that it repeats even where names must differ."""
    is_from_job_file: bool = False
    """Whether slurmtui wrote the script's options, which then win over the login environment's."""

    @property
    def place(self) -> str:
        return self.workdir or "the container's own folder"

    @property
    def as_words(self) -> str:
        """The options, file name and arguments that go to the scheduler, as a command line."""
        return shlex.join((*self.native_options, self.file_name, *self.arguments))


class OriginalSubmission(Struct, frozen=True):
    """How a job was submitted. `uncertainties` has a warning for each way in which this may be inexact."""

    submission: Submission
    uncertainties: tuple[str, ...] = ()
    first_name: str | None = None
    """The name that it was submitted under, where a job can be renamed."""


class SubmitResult(Struct, frozen=True):
    """The job that a submit made, and any warnings."""

    cluster: str
    job_id: str
    warnings: tuple[str, ...] = ()

    @property
    def ref(self) -> str:
        return f"{self.cluster}:{self.job_id}"


def normalize_script(script: bytes, name: str, *, may_be_native: bool = False) -> bytes:
    """Returns the script without what editors do to it that sbatch and the shell refuse.

    Raises UsageError for what is no script, unless it `may_be_native`: in a scheduler's own format.
    """
    if len(script) > MAX_SCRIPT_BYTES:
        raise UsageError(
            f"{name} is larger than a batch script may be (4 MiB)",
            hint="Keep data in a file of its own, and read it from the script.",
        )
    if (encoding := encoding_of(script)) != "utf-8":
        script = script.decode(encoding, "replace").encode()
    script = script.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
    if b"\n" not in script:
        script = script.replace(b"\r", b"\n")
    if not script.strip():
        raise UsageError(f"{name} is empty", hint="Save the script, then submit it again.")
    if b"\0" in script:
        raise UsageError(f"{name} is not a text file", hint="Submit a script that runs this program.")
    if may_be_native and not script.lstrip().startswith(b"#!"):
        return script
    script = script.lstrip()
    if not script.startswith(b"#!") or not script[2:].partition(b"\n")[0].strip():
        if interpreter := _INTERPRETERS.get(posixpath.splitext(name)[1].lower()):
            raise NotABatchScript(name, interpreter)
        raise UsageError(f"{name} has no #! line", hint="Make its first line: #!/bin/bash")
    return script
