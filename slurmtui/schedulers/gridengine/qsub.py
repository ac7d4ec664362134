"""The qsub command for a submission, and what its reply means."""

import math
import posixpath
import re

from slurmtui.base.text import decode, encode
from slurmtui.errors import ActionFailed, UsageError, WrongOption
from slurmtui.model.job_id import INDEX_LIST, family_of, index_list, index_ranges
from slurmtui.model.spec import MAX_TASKS
from slurmtui.model.submission import Receipt, Submission
from slurmtui.remote.command import SIGNALLED, Command, Result, script
from slurmtui.schedulers.gridengine import options, values
from slurmtui.schedulers.gridengine.facts import ONLY_TASKS, TAG, Facts
from slurmtui.schedulers.gridengine.options import Option
from slurmtui.schedulers.submit_once import INPUT_FILE, AnswerLost, NotTaken

_TIMEOUT = 180
_JOB_ID = re.compile(r"^submitted ([0-9]+) at ([0-9]+)$", re.MULTILINE)
_NEVER_SENT = ("Connection refused", "unable to contact qmaster", "unable to read qmaster name")
_ANSWER_LOST = ("failed receiving gdi request", "Error reading answer list", "got read error", "timeout")
_CURES = {
    "unknown resource": "`qconf -sc` lists the resources. Set gpu_resource or memory_resource in the config.",
    "parallel environment": "`qconf -spl` lists them. Set parallel_environment in the config.",
    "unknown queue": "`qconf -sql` lists the queues.",
}
_WITHHOLD_THE_ID = {
    ("-sync", "y"): "Use --follow instead.",
    ("-verify", ""): "Use --dry-run to see what would be submitted.",
    ("-w", "v"): "Use --dry-run to see what would be submitted.",
    ("-w", "p"): "Use --dry-run to see what would be submitted.",
    ("-help", ""): "Leave it out.",
}

# -t takes one range. For any other list the array goes in held, and loses the tasks in between.
# A site's wrapper may print numbers of its own, so the tag decides among several, and before any qdel.
_SUBMIT = r"""
gaps=$1 release=$2 tag=$3
shift 3
now=$(date +%s)
answer=$("$@")
status=$?
id=$(printf '%s\n' "$answer" | sed -n 's/^\([0-9][0-9]*\)\(\.[-0-9:]*\)\{0,1\}$/\1/p' | sort -u)
case $id in
*[!0-9]*) id=$(for each in $id; do qstat -j "$each" 2>/dev/null | grep -qF "$tag" && echo "$each"; done) ;;
?*) if [ -n "$gaps" ] && about=$(qstat -j "$id" 2>/dev/null); then
      case $about in *"$tag"*) ;; *) id= ;; esac
    fi ;;
esac
printf '%s\n' "$answer" | grep -v '^[0-9][-0-9.:]*$'
[ -n "$id" ] || exit $status
if [ -n "$gaps" ]; then
  if ! printf "$id.%s\n" $gaps | xargs qdel >/dev/null; then
    qdel "$id" >&2
    echo "The tasks that were not asked for could not be taken out of job $id." >&2
    exit 1
  fi
  [ -z "$release" ] || qrls "$id" >/dev/null || echo "Job $id is still held. Release it." >&2
fi
echo "submitted $id at $now"
"""


def check(submission: Submission) -> None:
    """Raises UsageError for what qsub would take in another sense than was meant."""
    for option in options.parse(submission.native_options):
        if not option[0].startswith("-") or option[0].startswith("--"):
            raise WrongOption(
                f"{option[0]} is neither an option of qsub nor an option's value",
                hint="Give one script, and after it only qsub's options, such as -l h_rt=600.",
            )
    given = options.all_options(submission)
    for option in (
        *options.parse(submission.native_options)[-1:],
        *options.directives(submission.script)[-1:],
    ):
        if options.parse([*option, "-h"])[0] != option:
            raise UsageError(f"{' '.join(option)} lacks a value", hint="`man qsub` says what it takes.")
    for name, *value in given:
        if hint := _WITHHOLD_THE_ID.get((name, "".join(value)[:1])):
            raise WrongOption(f"With {' '.join((name, *value))}, qsub gives no job id in time", hint=hint)
    if (options.last(given, "-b") or "").startswith("y"):
        raise WrongOption("With -b y, qsub would not keep the script", hint="Leave it out.")
    if submission.after_success:
        raise UsageError(
            "Grid Engine cannot wait for a job to succeed, only for it to end",
            hint="Let it wait for any end instead, and have the script check what it needs.",
        )
    _tasks(given)


def name_of(submission: Submission) -> tuple[str, str]:
    """The name that was asked for, and the one that the job gets."""
    asked = options.last(options.all_options(submission), "-N") or submission.file_name
    return asked, options.valid_name(asked)


def qsub_command(submission: Submission) -> Command:
    given, own = options.all_options(submission), options.parse(submission.native_options)
    if encode(f"\n{options.END_OF_HEADER}\n") in submission.script:
        # No line of a job file's command, or of a sweep's values, may be taken for an option.
        own = [("-C", f"#{submission.tag}"), *_last_of_each(given)]
    added: list[Option] = [("-N", name_of(submission)[1]), ("-ac", f"{TAG}={submission.tag}")]
    if not options.has(given, "-cwd", "-wd"):
        added.append(("-cwd",))
    if not options.has(given, "-S") and (shell := _interpreter(submission.script)):
        # Unless a queue's shell_start_mode is unix_behavior, the #! line counts for nothing.
        added.append(("-S", shell))
    if submission.after_end:
        waits = (options.last(given, "-hold_jid"), *map(family_of, submission.after_end))
        added.append(("-hold_jid", ",".join(filter(None, waits))))
    gaps: list[str] = []
    if tasks := _tasks(given):
        step = math.gcd(*(task - tasks[0] for task in tasks)) or 1
        added.append(("-t", f"{tasks[0]}-{tasks[-1]}:{step}"))
        if unwanted := set(range(tasks[0], tasks[-1], step)).difference(tasks):
            gaps = index_list(sorted(unwanted)).split(",")
            added.append(("-ac", f"{ONLY_TASKS}={index_list(tasks).replace(',', '+')}"))
    holding = bool(gaps) and not options.has(given, "-h")
    own = options.without(own, {option[0] for option in added} - {"-ac"})
    words = options.words_of([*own, *added, *([("-h",)] if holding else []), ("-terse",)])
    argv = ("qsub", *words, submission.path or INPUT_FILE, *submission.arguments)
    return Command(
        script("submit", _SUBMIT, " ".join(gaps), "yes" if holding else "", f"{TAG}={submission.tag}", *argv),
        cwd=submission.workdir,
        input=b"" if submission.path else submission.script,
        timeout=_TIMEOUT,
        shown=str(Command(argv)),
    )


def parse_qsub(result: Result, cluster: str) -> tuple[Receipt, int]:
    """With the cluster's time from just before."""
    lines = f"{_JOB_ID.sub('', result.output)}\n{result.complaint}".splitlines()
    notices = tuple(line for line in lines if line.strip() not in ("", "Exiting."))
    said = "\n".join(notices[:20])
    # Beside a refusal, a number is a wrapper's own, or that of its second try.
    if (found := _JOB_ID.search(result.output)) and "Unable to run job" not in said:
        return Receipt(cluster, found[1], notices), int(found[2])
    if any(words in said for words in _NEVER_SENT):
        raise NotTaken(f"Grid Engine's qmaster on {cluster} is not answering", said, "Try again later.")
    # A refusal has words. Without any, a full disk has cut the answer short.
    if (
        not said
        or result.status == 0
        or result.status > SIGNALLED
        or any(words in said for words in _ANSWER_LOST)
    ):
        raise AnswerLost(f"qsub on {cluster} gave no job id", said)
    cure = next((cure for words, cure in _CURES.items() if words in said), None)
    raise ActionFailed(
        f"{cluster} refused the job", said, cure or "Correct the script or its options, and submit again."
    )


def expected_facts(submission: Submission, number: str = "0", submit: int = 0) -> Facts:
    """From the submission alone, and so without the site's defaults."""
    given = options.all_options(submission)
    stdout, stderr = (_for_any_host(options.last(given, name)) for name in ("-o", "-e"))
    return Facts(
        number=number,
        submit=submit,
        name=name_of(submission)[1],
        workdir=posixpath.normpath(posixpath.join(submission.workdir, options.last(given, "-wd") or "")),
        stdout=stdout,
        stderr=stderr,
        merged=(options.last(given, "-j") or "").startswith("y"),
        tasks=index_list(tasks) if (tasks := _tasks(given)) else None,
        slots=values.whole(options.last(given, "-pe", 2)) or 1,
        parallel_environment=options.last(given, "-pe"),
        requests=options.hard_requests(given),
        script=submission.path,
        arguments=submission.arguments,
        tag=submission.tag,
    )


def _for_any_host(paths: str | None) -> str | None:
    """Of `[[host]:]path,...`."""
    plain = (path.removeprefix(":") for path in (paths or "").split(",") if ":" not in path[1:])
    return next(plain, None) or None


def _last_of_each(given: list[Option]) -> list[Option]:
    """On one command line qsub warns of these if they come twice, and joins two queues."""
    single = ("-pe", "-q", "-A", "-tc", "-S", "-j", "-o", "-e")
    return [
        option
        for place, option in enumerate(given)
        if option[0] not in single or not options.has(given[place + 1 :], option[0])
    ]


def _tasks(given: list[Option]) -> list[int]:
    if (text := options.last(given, "-t")) is None:
        return []
    ranges = index_ranges(text) if re.fullmatch(INDEX_LIST, text) else []
    if not ranges or not all(ranges):
        raise UsageError(f"{text[:80]} is not an array's tasks", hint="Write it as 1-10, 1-9:2 or 1,3,7.")
    first, end = min(each.start for each in ranges), max(each.stop for each in ranges)
    if not first:
        raise UsageError(
            f"An array's tasks start at 1 on Grid Engine, and {text[:80]} has a task 0",
            hint="Count from 1, or use a [sweep], which runs on every scheduler.",
        )
    if (len(ranges[0]) if len(ranges) == 1 else end - first) > 10 * MAX_TASKS:
        raise UsageError(f"{text[:80]} is too large an array", hint="Split it into several.")
    return sorted({task for each in ranges for task in each})


def _interpreter(content: bytes) -> str | None:
    words = decode(content.partition(b"\n")[0]).removeprefix("#!").split()
    if words and posixpath.basename(words[0]) == "env":
        return f"/bin/{words[1]}" if words[1:] in (["bash"], ["sh"]) else None
    return words[0] if words and re.fullmatch(r"/[\w./+-]+", words[0]) else None
