"""The files of a sweep's tasks are ranked and pulled together, and the odd ones among them still count."""

import stat
from collections import Counter

import pytest

from slurmtui import Client
from slurmtui.remote.files.local import LocalFiles

TASKS = 12
# Task 5 has long files, 6 has symlinks, 7 a folder for a model, and 8 fails before it writes.
COMMAND = """
[ {n} != 8 ] || exit 1
[ {n} != 5 ] || yes padding | head -n 200000
echo step=1 loss={n}.5
cd {out}; mkdir ckpt; echo other > other; echo model {n} > ckpt/model.pt
printf 'step,loss\\n1,{n}.25\\n' > metrics.csv
[ {n} != 6 ] || for f in metrics.csv ckpt/model.pt; do mv $f $f.real; ln -s $PWD/$f.real $f; done
[ {n} != 7 ] || { rm ckpt/model.pt; mkdir ckpt/model.pt; echo shard > ckpt/model.pt/0; }
"""


@pytest.fixture
def calls(monkeypatch):
    """How often each way of reading this machine's files was used."""
    counts = Counter()

    def count(name, method):
        def counted(*arguments):
            counts[name] += 1
            return method(*arguments)

        monkeypatch.setattr(LocalFiles, name, counted)

    for name in ("read", "read_many"):
        count(name, getattr(LocalFiles, name))
    return counts


@pytest.mark.long
def test_a_sweep_is_ranked_and_pulled_together(tmp_path, calls):
    work, results = tmp_path / "work", tmp_path / "results"
    work.mkdir(0o700)
    results.mkdir()
    sweep = {
        "command": COMMAND,
        "workdir": str(work),
        "sweep": {"parameters": {"n": range(TASKS)}},
        "results": {"pull": ["{out}/ckpt/model.pt", "{out}/metrics.csv"], "to": str(results)},
    }
    box = {"scheduler": "process", "setup": f"export HOME={tmp_path} XDG_STATE_HOME={tmp_path}/state"}
    ran = [n for n in range(TASKS) if n != 8]
    with Client(clusters={"box": box}) as client:
        job = client.submit(sweep)
        job.wait(timeout=120)
        for file, fraction in ((None, 0.5), ("{out}/metrics.csv", 0.25)):
            calls.clear()
            ranking = job.ranking("loss", file=file)
            assert [entry.value for entry in ranking if entry.rank] == [n + fraction for n in ran]
            assert calls["read_many"] == 1 and calls["read"] <= 4

        calls.clear()
        folder = job.pull(timeout=120).folder
    assert calls["read_many"] <= 3
    for n in ran:
        model = folder / f"{n}/ckpt/model.pt"
        assert (model / "0").read_text() == "shard\n" if n == 7 else model.read_text() == f"model {n}\n"
        assert sorted(path.name for path in (folder / str(n)).iterdir()) == ["ckpt", "metrics.csv"]
        assert stat.S_IMODE((folder / str(n)).stat().st_mode) == 0o700
