"""The commands that create, list and cancel jobs on a plain machine."""

import json
import secrets
from collections.abc import Iterable, Sequence
from importlib.resources import files

import msgspec

from slurmtui.model.submission import Submission
from slurmtui.remote.command import Command, quote, script
from slurmtui.schedulers.batch_script import interpreter_of
from slurmtui.schedulers.process.record import Description, Template
from slurmtui.schedulers.process.request import ProcessRequest
from slurmtui.schedulers.submit_once import DETACH_FUNCTION

_SAVED_FIELDS = ("file_name", "workdir", "native_options", "arguments")

# A folder for each machine, since several often share a home. A Mac's name changes with its network.
ABOUT_THE_MACHINE = Command(
    script(
        "about-the-machine",
        """
name=$(uname -n)
[ "$(uname)" = Darwin ] && folder=mac || folder=${name%%.*}
printf '%s\\0' "${name%%.*}" "$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)" \\
  "${XDG_STATE_HOME:-$HOME/.local/state}/slurmtui/jobs/$folder"
""",
    )
)

# mkdir succeeds for only one of two submits that try the same number. The last hundred ids are also kept
# beside the jobs, where deleting those does not free them. Before any is, a folder that has changed since its
# newest job was made may have lost newer ones, so a thousand are skipped. Machines that share a home share
# those ids, or two of their jobs would have one `{out}`.
_TAKE_AN_ID = """
umask 077
ids=${1%/*}/all.ids id=1
pass_over() {
  for taken in "$1"/[1-9]*; do
    taken=${taken##*/}
    case $taken in *[!0-9]*) ;; *) [ "$taken" -lt "$id" ] || id=$((taken + 1)) ;; esac
  done
}
pass_over "$1"
if [ -d "$1" ]; then
  changed=$(find "$1/." -prune -newer "$1/$((id - 1))/job.json" 2>/dev/null) || changed=perhaps
  [ -z "$changed" ] || [ -n "$(ls "$ids" 2>/dev/null)" ] || id=$((id + 1000))
fi
[ -d "$ids" ] || for machine in "${1%/*}"/*; do pass_over "$machine"; done
pass_over "$ids"
mkdir -p "$ids" || exit
while :; do
  folder=$ids/$id
  if error=$(mkdir "$folder" 2>&1); then
    folder=$1/$id
    ! error=$(mkdir -p "$1" 2>&1 && mkdir "$folder" 2>&1) || break
  fi
  [ -e "$folder" ] || { echo "$error" >&2; exit 1; }
  id=$((id + 1))
done
rmdir "$ids/$((id - 100))" 2>/dev/null
echo "$id"
"""

# `run_once` gives it a session of its own, so that a dropped connection cannot leave it half done.
_LAUNCH = """
cd "$1" && cat >script && printf '%s\\n' "$2" >job.json && printf %s "$3" >settings &&
  printf %s "$4" >runner.sh && printf '%s\\n' "$5" >submission.json || exit
sh "$PWD/runner.sh" launch </dev/null && echo "${1##*/}"
"""

_FIND_BY_TAG = """
[ -e "$1" ] || exit 0
cd "$1" || exit
for id in $(find . -maxdepth 2 -name job.json -exec grep -lF -e "$2" {} + | cut -d/ -f2); do
  ! grep -qs ' submit$' "$id/events" || { echo "$id"; break; }
done
"""

_CANCEL = f"""{DETACH_FUNCTION}
folder=$1
shift
[ ! -e "$folder/done" ] || exit 0
apart sh "$folder/runner.sh" cancel "$@"
"""

# Only what the runner wrote is named, so that no file of the job's can go. Without `events` it is not listed.
_REMOVE = """
[ -e "$1" ] || exit 0
cd "$1" || exit
[ -e done ] || sh "$PWD/runner.sh" check >/dev/null
[ -e done ] || { echo "some of its processes are still running" >&2; exit 1; }
rm -f events || exit
rm -f job.json script settings runner.sh submission.json cancelled errors spare/[0-9]* done || exit
cd / && rmdir "$1/spare" "$1" 2>/dev/null
exit 0
"""

# Which processes live is checked before the events are read, so that an end is never missed.
_LIST = """
date +%s
[ -e "$1" ] || exit 0
cd "$1" || exit
show() {
  [ -s "$1/events" ] || return 0
  printf '\\n= %s\\n' "$1"
  cat "$1/job.json"
  [ -e "$1/done" ] || sh "$PWD/$1/runner.sh" check || echo '0 unchecked'
  cat "$1/cancelled" "$1/events"
  [ ! -d "$1/spare" ] || cat "$1"/spare/* 2>/dev/null
}
if [ -n "$4" ]; then
  for id in $4; do show "$id"; done
  exit 0
fi
for id in $({
  [ "$3" -gt 0 ] || for id in [1-9]*; do [ -e "$id/done" ] || [ ! -d "$id" ] || echo "$id"; done
  [ "$3" -gt 0 ] && older="! -mmin -$3" || older=
  find . -maxdepth 2 \\( -name events -o -name done \\) -mmin "-$2" $older | cut -d/ -f2
} | sort -u); do
  show "$id"
done
exit 0
"""


def take_an_id(jobs_folder: str) -> Command:
    """Returns the command that reserves the next job id and prints it."""
    return Command(script("take-a-job-id", _TAKE_AN_ID, jobs_folder))


def launch(jobs_folder: str, job_id: str, request: ProcessRequest, submission: Submission) -> Command:
    """Returns the command that starts a job and prints its id."""
    runner = "\n".join(files(__package__).joinpath(name).read_text() for name in ("slots.sh", "runner.sh"))
    description = request.describe(job_id)
    settings = _settings(job_id, description, request.workers, submission) + _slot_settings(request)
    saved = {field: getattr(submission, field) for field in _SAVED_FIELDS}
    arguments = (f"{jobs_folder}/{job_id}", description.to_json(), settings, runner, json.dumps(saved))
    return Command(script("launch-job", _LAUNCH, *arguments), input=submission.script)


def find_by_tag(jobs_folder: str, tag: str) -> Command:
    """Returns the command that prints the id of the job launched with this tag, if there is one."""
    return Command(script("find-job", _FIND_BY_TAG, jobs_folder, json.dumps({"tag": tag})[1:-1]))


def read_submission(jobs_folder: str, job_id: str) -> Command:
    return Command(("cat", "submission.json", "script"), cwd=f"{jobs_folder}/{job_id}")


def parse_submission(output: bytes) -> Submission:
    """Parses the output of `read_submission`. Raises ValueError."""
    saved, _, content = output.partition(b"\n")
    return msgspec.structs.replace(
        msgspec.convert(json.loads(saved) | {"script": b""}, Submission), script=content
    )


def list_jobs(jobs_folder: str, seconds: int, until: int, job_ids: str) -> Command:
    """Returns the command that prints the named jobs, or else those that last changed in the span.

    A span that reaches the present also includes every job that is not over.
    """
    return Command(script("list-jobs", _LIST, jobs_folder, seconds // 60 + 2, until // 60, job_ids))


def cancel(jobs_folder: str, job_id: str, tasks: Sequence[range]) -> Command:
    """Returns the command that cancels these tasks, or the whole job if there are none."""
    numbers = (
        _flat((indexes.start, indexes[-1], indexes.step) for indexes in tasks) if tasks else "0 999999999 1"
    )
    return Command(script("cancel-job", _CANCEL, f"{jobs_folder}/{job_id}", *numbers.split()))


def remove(jobs_folder: str, job_id: str) -> Command:
    """Returns the command that deletes the record of a job that is over."""
    return Command(script("remove-job", _REMOVE, f"{jobs_folder}/{job_id}"))


def _settings(job_id: str, description: Description, workers: int, submission: Submission) -> str:
    # The interpreter is named, as the kernel would name it, because a home folder may be mounted noexec.
    interpreter = interpreter_of(submission.script)
    arguments = " ".join(map(quote, submission.arguments))
    variables = f"SLURMTUI_JOB_ID={job_id}"
    if description.array:
        variables += ' SLURMTUI_TASK_ID="$task" SLURM_ARRAY_TASK_ID="$task"'
    return f"""\
mark={secrets.token_hex(8)}
workers={workers}
tasks='{_flat(description.ranges)}'
time_limit={description.time_limit or ""}
workdir={quote(description.workdir)}
name_logs() {{ stdout={_path(description.stdout)} stderr={_path(description.stderr)}; }}
export_variables() {{ export {variables}; }}
run_script() {{ exec env $reset {interpreter} "$folder/script" {arguments}; }}
"""


def _slot_settings(request: ProcessRequest) -> str:
    """Returns the settings of slots.sh, if the job needs GPUs or counts against a cap."""
    if not request.gpu_count and not request.config.max_running:
        return ""
    return f"""\
slots=${{folder%/*}}.slots
max_running={request.config.max_running or ""}
gpu_count={request.gpu_count}
gpu_ids={",".join(map(str, request.gpus.ids))}
tasks_per_gpu={request.config.tasks_per_gpu}
has_nvidia_smi={"yes" if request.gpus.has_nvidia_smi else ""}
"""


def _flat(ranges: Iterable[tuple[int, int, int]]) -> str:
    return " ".join(str(number) for numbers in ranges for number in numbers)


def _path(template: Template) -> str:
    return "".join(
        quote(part) if isinstance(part, str) else f'$(printf %0{part or 1}d "$task")' for part in template
    )
