"""A pool as a user runs it, and the manual's recipe for RQ."""

import re
import signal
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import tomli_w

from tests.sandbox import wait_until

ROOT = Path(__file__).parents[2]
QUICK = {"interval": 1, "grow_after": 0, "shrink_after": 0, "warm_up": 0}

_runs = count()


def rq_recipe(name):
    """Returns the text of one of the recipe's files."""
    if name != "pool.toml":
        return (ROOT / "examples/rq" / name).read_text()
    return re.search(r"(?s)# pool.toml\n(.*?)```", (ROOT / "docs/notifications.md").read_text())[1]


class Running:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    @property
    def said(self):
        return self._log.read_text()

    def until(self, condition, timeout=40):
        try:
            return wait_until(condition, timeout)
        except TimeoutError:
            raise TimeoutError(f"waited in vain. The pool said:\n{self.said}") from None

    def see(self, text, times=1):
        self.until(lambda: self.said.count(text) >= times)

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(20) == 130


@contextmanager
def running(laptop, *arguments, **options):
    log = laptop.folder / f"pool-{next(_runs)}.log"
    # Tests that were started in the background would pass on their deafness to Ctrl+C.
    options["preexec_fn"] = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with log.open("wb") as file, laptop.start("pool", *arguments, stderr=file, **options) as process:
        yield Running(process, log)
    assert "Traceback" not in log.read_text(), log.read_text()


def pool_file(laptop, name, worker, backlog=0, **keys):
    """Its backlog is whatever `set_backlog` last wrote."""
    set_backlog(laptop, backlog)
    table = {"name": name, "cluster": "alpha", "max": 2, "backlog": ". ./backlog", **QUICK, **keys}
    table |= {"worker": worker} | ({} if "drain" in keys else {"signal": keys.get("signal", "TERM")})
    return laptop.file("pool.toml", tomli_w.dumps(table))


def set_backlog(laptop, backlog):
    """A number, or a command. Each reading adds a line to the file `readings`."""
    command = f"echo {backlog}" if isinstance(backlog, int) else backlog
    laptop.file("backlog.new", f"echo >>readings\n{command}\n").replace(laptop.folder / "backlog")


def await_rounds(laptop, rounds):
    readings = laptop.folder / "readings"
    readings.touch()
    enough = readings.stat().st_size + rounds + 1
    wait_until(lambda: readings.stat().st_size >= enough, 40)


def workers(sandbox, name, user=None):
    lines = sandbox.run("alpha", "squeue", "-h", f"--name=pool.{name}", "-o", "%i %T", user=user)
    return dict(line.split() for line in lines.splitlines())
