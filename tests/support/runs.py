"""Job files with results, and `watch` as a process that is read line by line."""

import os
from contextlib import contextmanager

from tests.sandbox import wait_until


def job_file(laptop, command, tables="", *, pull='"{out}"', top="", files=None):
    """In a project folder of its own, which is its [code]."""
    folder = laptop.folder / f"project{len(list(laptop.folder.glob('project*')))}"
    folder.mkdir()
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    text = (
        f"command = '''{command}'''\n{top}\n[code]\n{tables}\n[results]\npull = [{pull}]\nclean_up = true\n"
    )
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"


# Of its 40 tasks, 14 crash at a loss of 1.59: those of widths 2, 5, 8, 11, 14, 17 and 20.
_BUG = "$(($1 % 3)) = 2"
_TRAIN = f"""echo step=1 loss=1.59
if [ {_BUG} ]; then echo "ValueError: bad shape" >&2; exit 1; fi
[ $1 != 4 ] || echo step=2 loss=0.1
echo step=3 loss=0.$((27 + ($1 > 8 ? 4 * $1 - 33 : 40 - 5 * $1)))
echo $1 > "$3/score"; echo "weights $1 $2" > "$3/model.ckpt"
"""


def buggy_sweep(laptop):
    """Returns the job file, and a function that gives the training script another bug, or none.

    Width 8 ends best, with 0.27, and width 4 does best on its way.
    """
    tables = f"[sweep.parameters]\nwidth = {list(range(1, 21))}\nseed = [0, 1]"
    command, files = "sh train.sh {width} {seed} {out}", {"train.sh": _TRAIN}
    job = job_file(laptop, command, tables, pull='"{out}/score"', top='name = "tune"', files=files)
    job.write_text(job.read_text().replace("clean_up = true\n", ""))
    return job, lambda bug="0 = 1": (job.parent / "train.sh").write_text(_TRAIN.replace(_BUG, bug))


def files_in(folder):
    return sorted(
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    )


def results(laptop, name):
    """What the pulled files of this name hold, in the order of their paths."""
    return [path.read_text().strip() for path in sorted(laptop.downloads.rglob(name))]


class _Watch:
    def __init__(self, file):
        self._file = file

    @property
    def said(self):
        return self._file.read_text()

    def expect(self, text, count=1, timeout=60):
        try:
            wait_until(lambda: self.said.count(text) >= count, timeout)
        except TimeoutError:
            raise AssertionError(f"watch never said {text!r}:\n{self.said}") from None


@contextmanager
def watch(laptop):
    with (
        (file := laptop.folder / "watch.log").open("w") as log,
        laptop.start("watch", stdout=log, stderr=log),
    ):
        yield _Watch(file)
    assert "Traceback" not in file.read_text() and not laptop.crashes
