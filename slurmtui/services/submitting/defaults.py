"""What a job gets for each field of the submit form that is left empty, and where that comes from."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from slurmtui.base.units import format_duration, format_size
from slurmtui.model.submission import Submission
from slurmtui.schedulers.capabilities import ResolvesRequests
from slurmtui.schedulers.sbatch.options import COMMAND_LINE, SCRIPT, Option
from slurmtui.schedulers.sbatch.request import EffectiveRequest
from slurmtui.schedulers.sbatch.resources import needs
from slurmtui.services.submitting.draft import FIELDS, OPTIONS, Draft, Kind
from slurmtui.services.submitting.planning import PlannedPart

WITH_DEFAULTS = ("name", *(each for each in FIELDS if each.startswith("resources.") and each != OPTIONS))
_UNITS = {
    "--gpus": " in all",
    **dict.fromkeys(("--gpus-per-task", "--tres-per-task"), " per task"),
    "--gpus-per-socket": " per socket",
    "--mem-per-cpu": " per CPU",
    **dict.fromkeys(("--mem-per-gpu", "--cpus-per-gpu"), " per GPU"),
}
_FORMATS: dict[str, Callable[[Any], str]] = {"memory": format_size, "time": format_duration}


def defaults(draft: Draft, part: PlannedPart) -> dict[str, str]:
    """By field, such as `4G per CPU (script)`. A field that nothing sets is left out."""
    scheduler, whole = part.cluster.scheduler, part.submission
    is_typed = draft.kind is Kind.COMMAND
    # Without what the form adds. A job file's script has that among its own lines.
    bare = replace(whole, native_options=(), script=b"" if whole.is_from_job_file else whole.script)
    in_script = "options" if is_typed else "job file" if whole.is_from_job_file else "script"
    sources = {SCRIPT: in_script, COMMAND_LINE: "options"}

    def settings(submission: Submission, source: str) -> dict[str, tuple[str, str]]:
        if isinstance(scheduler, ResolvesRequests):
            return _as_spelled(scheduler.effective_request(submission), sources)
        asked = scheduler.asked_for(submission)
        values = {key: getattr(asked, key, None) for key in map(_key, WITH_DEFAULTS)}
        return {key: (_FORMATS.get(key, str)(value), source) for key, value in values.items() if value}

    before = settings(bare, in_script)
    after = settings(whole, in_script if whole.is_from_job_file else "options")
    found = {}
    for field in WITH_DEFAULTS:
        old, new = before.get(_key(field)), after.get(_key(field))
        is_unchanged = old and new and old[0] == new[0] and not whole.is_from_job_file
        if shown := old if draft.values[field].strip() or is_unchanged else new:
            found[field] = "{} ({})".format(*shown)
    return found


def _key(field: str) -> str:
    return field.removeprefix("resources.")


def _as_spelled(request: EffectiveRequest, sources: dict[str, str]) -> dict[str, tuple[str, str]]:
    found = {
        key: (", ".join(map(_amount, options)), sources.get(options[-1].source, "environment"))
        for key in map(_key, WITH_DEFAULTS)
        if (options := request.setting(key))
    }
    if kind := request.resources.gpu_type:
        found["gpu_type"] = kind, found["gpus"][1]
    return found


def _amount(each: Option) -> str:
    value = needs({each.name: each.value}).gpus if each.name == "--gres" else each.value
    return f"{value}{_UNITS.get(each.name, '')}"
