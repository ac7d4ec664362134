"""Catches `~` and `$HOME` in the paths of sbatch's options, which no shell reads."""

import posixpath
import re

from slurmtui.errors import WrongOption
from slurmtui.schedulers.sbatch_options import COMMAND_LINE, SCRIPT, Option, as_directive, option
from slurmtui.schedulers.sbatch_request import EffectiveRequest

_FOR_A_SHELL = re.compile(r"^~[^/]*(?=/|$)|\$(?:\{(\w+)[^}]*\}|([A-Za-z_]\w*)|\([^)]*\))")
_PATTERNS = {
    **dict.fromkeys(("USER", "LOGNAME"), "%u"),
    **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), "%j"),
    "SLURM_JOB_NAME": "%x",
    "SLURM_ARRAY_JOB_ID": "%A",
    "SLURM_ARRAY_TASK_ID": "%a",
}


def check_paths(request: EffectiveRequest, workdir: str, home: str) -> list[str]:
    """Notices for file names that have a variable. Raises WrongOption if a folder would be named for one."""
    notices = []
    names = ["--chdir", "--output", "--error"]
    if any("%x" in request.values.get(name, "") for name in names):
        names.append("--job-name")
    for each in filter(None, map(request.options.get, names)):
        # The working directory exists, whatever it is called.
        is_inside = f"{each.value}/".startswith(f"{workdir}/")
        start = len(workdir) if is_inside else 0
        folder = each.value if each.name == "--chdir" else posixpath.dirname(each.value)
        if found := _FOR_A_SHELL.search(folder, start):
            raise WrongOption(
                f"{each.described} names a folder that is literally called {found[0]}",
                "No shell reads this path, so neither ~ nor a variable is expanded in it.",
                _cure(each, workdir, home),
            )
        if (
            (found := _FOR_A_SHELL.search(each.value, start))
            and found[0].startswith("$")
            and each.name != "--job-name"
        ):
            notices.append(f"{found[0]} is not expanded in a log's name. {_cure(each, workdir, home)}")
    return notices


def _cure(wrong: Option, workdir: str, home: str) -> str:
    known = {"~": home, "HOME": home, "PWD": workdir, "SLURM_SUBMIT_DIR": workdir}
    known |= {} if wrong.name in ("--chdir", "--job-name") else _PATTERNS
    path = _FOR_A_SHELL.sub(lambda found: known.get(found[1] or found[2] or found[0], found[0]), wrong.value)
    if left := _FOR_A_SHELL.search(path):
        return f"Write out what {left[0]} stands for."
    right = option(wrong.name, path, wrong.source)
    if wrong.source == SCRIPT:
        return f"Write it as: {as_directive([right])}"
    return f"Write it as: {'' if wrong.source == COMMAND_LINE else 'export '}{right.described}"
