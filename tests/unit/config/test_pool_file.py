"""The pool file as people type it, and the pool's own record."""

import pytest

from slurmtui.config.pool_file import load_pool_file
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.store.pools import open_pool_store
from tests.support.pools import rq_recipe

GOOD = 'name = "a"\nmax = 2\nbacklog = "echo 1"\nsignal = "TERM"\n[worker]\ncommand = "work"\n'


def load(folder, text, encoding="utf-8"):
    (folder / "pool.toml").write_bytes(text.encode(encoding))
    return load_pool_file(folder / "pool.toml", SCHEDULERS)


def test_it_is_read_as_typed(tmp_path):
    typed = 'Shrink-After = "1.5 min"\nINTERVAL = 2.0\nmin = "1"\n' + GOOD.replace("TERM", " sigusr1")
    pool = load(tmp_path, typed.replace("\n", "\r\n"), "utf-16")
    assert (pool.rules.shrink_after, pool.interval, pool.rules.min, pool.signal) == (90, 2, 1, "USR1")
    assert (pool.worker.name, pool.worker.command) == ("pool.a", "work")
    (tmp_path / "job.toml").write_text('name = "mine"\ncommand = "other"')
    worker = load(tmp_path, GOOD.partition("[")[0] + 'worker = "job.toml"').worker
    assert (worker.name, worker.command) == ("pool.a", "other")


@pytest.mark.parametrize(
    ("text", "key", "fix"),
    [
        ("version = 2\nnew = 1\n" + GOOD, "version", "Upgrade"),
        (GOOD + "version = 2\n", "worker.version", "Upgrade"),
        ("min = 3\n" + GOOD, "min", "raise max"),
        ("intervall = 3\n" + GOOD, "intervall", "interval"),
        ("interval = 0\n" + GOOD, "interval", "30s"),
        ("warm_up = true\n" + GOOD, "warm_up", "30s"),
        ('drain = "x"\n' + GOOD, "drain", "Keep one"),
        ('drain_on = "clutser"\n' + GOOD, "drain_on", "cluster"),
        (GOOD.replace("max = 2", ""), "max", "whole number"),
        (GOOD.replace('"a"', '"a b"'), "name", "letters"),
        (GOOD.replace('"a"', '"sh"'), "name", "script's ending"),
        (GOOD.replace("TERM", "KILL"), "signal", "USR1"),
        (GOOD.replace('signal = "TERM"', ""), "signal", "drain"),
        (GOOD.replace("echo 1", " "), "backlog", "command"),
        (GOOD.partition("[")[0], "worker", "[worker]"),
        (GOOD.partition("[")[0] + 'worker = "rq worker"', "worker", "under [worker]"),
        (GOOD + "min = 1", "worker.min", "above [worker]"),
        (GOOD + "cpus = 1", "worker.cpus", "[worker.resources]"),
        (GOOD + '[resources]\ntime = "1h"', "resources", "[worker.resources]"),
        (GOOD + 'resources.time = "soon"', "worker.resources.time", "2h"),
        (GOOD + 'resources.array = "0-3"', "worker.resources.array", "one job"),
        (GOOD + 'environment.container = "x.sif"', "signal", "drain"),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_a_mistake_is_named_with_its_key_and_fix(tmp_path, text, key, fix):
    with pytest.raises(UsageError) as caught:
        load(tmp_path, text)
    assert f"pool.toml: {key}: " in caught.value.title and fix in caught.value.hint


def test_the_recipe_in_the_manual_can_be_read(tmp_path):
    assert load(tmp_path, rq_recipe("pool.toml")).name == "rq"


@pytest.mark.parametrize(("text", "fix"), [('{"version": 2, "asked": 1}', "Upgrade"), ("{", "Remove it")])
def test_a_record_that_cannot_be_read_is_not_overwritten(tmp_path, text, fix):
    with open_pool_store(tmp_path, "a", "b") as memory:
        memory.save()
    (tmp_path / "pools/a-b.json").write_text(text)
    with pytest.raises(ActionFailed, match=fix), open_pool_store(tmp_path, "a", "b"):
        pass
