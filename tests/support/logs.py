"""Jobs with logs, and what the app shows of them."""

from typing import NamedTuple

from tests.sandbox import wait_until

GATE = "gate() { until [ -e $1 ]; do sleep 0.05; done; }"


class Logging(NamedTuple):
    id: str
    ref: str
    folder: object
    log: object

    def open(self, gate):
        (self.folder / gate).touch()


def start_job(sandbox, body, *options, cluster="alpha", stays=True):
    """`gate NAME` in the body waits for `open(NAME)`. Returns once the default log exists."""
    folder = sandbox.folder("run")
    job = sandbox.sbatch(cluster, f"{GATE}\n{body}\n{'sleep 300' * stays}", *options, cwd=folder)
    log = folder / f"slurm-{job}.out"
    wait_until(log.exists, what=f"job {job} to start")
    return Logging(job, f"{cluster}:{job}", folder, log)


def log_lines(user):
    """The lines under the pane's tabs, without their margin."""
    lines = user.screen.split("\n")
    tabs = next((index for index, line in enumerate(lines) if line.startswith("─ Log ")), len(lines))
    return [line[1:].rstrip() for line in lines[tabs + 1 : -1]]


async def see_lines(user, *lines):
    """These, one under the other."""
    wanted = "\n".join(["", *lines, ""])
    await user.until(lambda: wanted in "\n".join(["", *log_lines(user), ""]), str(lines))


def watch(monkeypatch, owner, method):
    """A list that gets the arguments of each call, which still takes place."""
    calls, real = [], getattr(owner, method)

    async def noted(_self, *arguments, **options):
        calls.append(arguments)
        return await real(_self, *arguments, **options)

    monkeypatch.setattr(owner, method, noted)
    return calls
