"""`watch --detach`, as processes with no terminal."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from slurmtui.services.detached_watch import LOG_BYTES
from tests.sandbox import wait_until
from tests.support.notifications import KEEP, delivered, notify
from tests.support.sharing import log_in, processes_here, sockets, wait_until_nothing_runs

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("typist")]


def log_of(laptop):
    return (laptop.state / "watch.log").read_text()


def test_it_notifies_and_pulls_on_one_code_and_says_when_that_lapses(sandbox, laptop, typist):
    sandbox.add_alias("far", link := sandbox.link("mfa"))
    notify(laptop.configure("far"), events=["end"], command=KEEP)
    assert "Now watching far" in laptop.run("watch", "--detach", env=typist.env, fresh=True).stdout
    assert "watching far in the background" in laptop.run("doctor").stdout
    text = f'command = "echo 42 >answer"\nworkdir = "{sandbox.folder("run")}"\nresults.pull = ["answer"]'
    laptop.run("submit", laptop.file("job.toml", text))
    wait_until(lambda: [event["event"] for event in delivered(laptop)] == ["end"], 90)
    wait_until(lambda: [path.read_text() for path in laptop.downloads.rglob("answer")] == ["42\n"], 60)

    link.drop()
    wait_until(lambda: len(delivered(laptop)) == 2, 60)
    lapse = delivered(laptop)[1]
    assert (lapse["event"], lapse["title"]) == ("login", "far is no longer watched")
    assert "slurmtui login -c far" in lapse["text"]
    # Merely dialling could ring a phone.
    assert (link.dials, typist.codes) == (1, 1)

    log_in(laptop, env=typist.env)
    wait_until(lambda: log_of(laptop).count("far: watching") == 2)
    assert laptop.run("watch", "--stop").stdout == "Stopped watching far\n"
    laptop.run("logout")
    wait_until_nothing_runs()
    assert not sockets() and log_of(laptop).endswith("Stopped\n")


def test_there_is_only_one_and_its_log_is_private_and_bounded(laptop):
    laptop.configure("alpha", "beta")
    laptop.state.mkdir(parents=True)
    (laptop.state / "watch.log").touch(0o600)
    os.truncate(laptop.state / "watch.log", LOG_BYTES)
    with ThreadPoolExecutor() as pool:
        said = pool.map(lambda _: laptop.run("watch", "--detach", "-c", "alpha", fresh=True).stdout, range(3))
        assert sorted(text.split()[0] for text in said) == ["Already", "Already", "Now"]
    assert "watch --stop" in laptop.run("watch", "--detach", code=1).stderr
    wait_until(lambda: "alpha: watching" in log_of(laptop))
    found = (laptop.state / "watch.log").stat()
    assert found.st_size < 1000 and not found.st_mode & 0o077
    assert (laptop.state / "watch.log.1").stat().st_size == LOG_BYTES
    laptop.run("watch", "--stop")
    wait_until_nothing_runs()
    assert "No watcher" in laptop.run("watch", "--stop").stderr


def test_a_refused_login_starts_none(laptop):
    assert "slurmtui login" in laptop.configure("mfa").run("watch", "--detach", code=4, fresh=True).stderr
    assert not processes_here()


def test_a_login_that_is_not_shared_costs_no_code_and_starts_none(laptop, typist):
    laptop.configure("mfa", mfa={"share_login": False})
    assert "share_login = true" in laptop.run("watch", "--detach", code=1, env=typist.env, fresh=True).stderr
    assert not typist.codes
    wait_until_nothing_runs()


def test_it_goes_on_when_its_frozen_holder_thaws(laptop, typist):
    holder = log_in(laptop.configure("mfa"), env=typist.env)
    laptop.run("watch", "--detach", fresh=True)
    wait_until(lambda: "mfa: watching" in log_of(laptop))
    os.kill(holder, signal.SIGSTOP)
    wait_until(lambda: "mfa is no longer watched" in log_of(laptop), 90)
    os.kill(holder, signal.SIGCONT)
    wait_until(lambda: log_of(laptop).count("mfa: watching") == 2, 60)
    assert typist.codes == 1
