"""`slurmtui doctor`, with a real failure at each step."""

import re
import socket
from pathlib import Path

import pytest

STEPS = ["config", "resolve", "reach", "host key", "login", "shell", "scheduler", "accounting", "files"]


@pytest.fixture
def dead_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def marks(output):
    return re.findall(rf"(?m)^  (\S) ({'|'.join(STEPS)}) ", output)


def fails_at(step, laptop, code, **settings):
    """Returns the explanation."""
    result = laptop.configure(site={"host": "alpha"} | settings).run("doctor", code=code)
    expected = ("✓" * STEPS.index(step) + "✗").ljust(len(STEPS), "-")
    assert marks(result.stdout) == list(zip(expected, STEPS, strict=True)), result.stdout
    return result.stderr


def with_slurm_conf(sandbox, pattern, replacement):
    """A setup line that has Slurm's commands read a changed config."""
    text = Path(sandbox.clusters["alpha"].variables["SLURM_CONF"]).read_text()
    path = sandbox.user.write(sandbox.folder("conf") / "slurm.conf", re.sub(pattern, replacement, text))
    return f"export SLURM_CONF={path}"


def test_healthy_clusters_pass_each_step_and_nothing_changes(sandbox, laptop):
    user = sandbox.other_user
    site = {"host": "alpha", "user": user.name}
    laptop.configure(slurm=site | {"files_host": "beta"}, plain=site | {"scheduler": "process"})
    before = {path: path.lstat().st_mtime_ns for path in user.home.rglob("*")}
    result = laptop.run("doctor")
    assert marks(result.stdout) == [("✓", step) for step in STEPS] * 2
    assert f"Slurm {sandbox.run('alpha', 'squeue', '--version').split()[1]}" in result.stdout
    assert f"{user.name}@127.0.0.1 port {sandbox.servers['alpha'].port}" in result.stdout
    assert f"{user.home} can be listed on beta" in result.stdout
    assert result.stderr == ""
    assert {path: path.lstat().st_mtime_ns for path in user.home.rglob("*")} == before


def test_config(offline_laptop):
    offline_laptop.config.write_text('[clusters.a]\nhots = "127.0.0.1"\n')
    result = offline_laptop.run("doctor", code=2)
    assert result.stdout.startswith("✗ config")
    assert 'Did you mean "host"' in result.stderr


def test_no_cluster(offline_laptop):
    result = offline_laptop.run("doctor", code=2, env={"PATH": str(offline_laptop.folder)})
    assert "run `slurmtui` to add one" in result.stderr


def test_resolve(laptop):
    broken = laptop.file("ssh_config", "Host alpha\n  HostName 127.0.0.1\n  Prot 22\n")
    assert "ssh -G alpha" in fails_at("resolve", laptop, 2, ssh_config=str(broken))


def test_reach(laptop, dead_port):
    assert "Check the host and port" in fails_at("reach", laptop, 3, port=dead_port)


@pytest.mark.parametrize(("changed", "fix"), [(True, "ssh-keygen -R"), (False, "in a terminal")])
def test_host_key(sandbox, laptop, changed, fix):
    server = sandbox.servers["alpha"]
    entry = f"[127.0.0.1]:{server.port} {sandbox.wrong_key.with_suffix('.pub').read_text()}"
    known_hosts = laptop.file("known_hosts", entry if changed else "")
    sandbox.add_alias("stranger", server, f"UserKnownHostsFile {known_hosts}")
    assert fix in fails_at("host key", laptop, 4, host="stranger")


def test_login(laptop):
    assert "wrong_key" in fails_at("login", laptop, 4, host="badkey")


def test_shell(laptop):
    assert "Check `setup`" in fails_at("shell", laptop, 3, setup="exit")


def test_scheduler(laptop):
    hide_slurm = 'mkdir -p "$HOME/bare"; ln -sf /bin/cat /usr/bin/id /bin/sh "$HOME/bare"; PATH=$HOME/bare'
    assert "module load slurm" in fails_at("scheduler", laptop, 3, setup=hide_slurm)


def test_accounting(sandbox, laptop, dead_port):
    setup = with_slurm_conf(sandbox, r"AccountingStoragePort=\d+", f"AccountingStoragePort={dead_port}")
    assert "is not answering" in fails_at("accounting", laptop, 3, setup=setup)


def test_accounting_that_is_switched_off_is_a_warning(sandbox, laptop):
    setup = with_slurm_conf(sandbox, r"(?m)^AccountingStor.*\n", "")
    result = laptop.configure("alpha", alpha={"setup": setup}).run("doctor")
    assert marks(result.stdout)[-2:] == [("!", "accounting"), ("✓", "files")]
    assert "has no job accounting (sacct)" in result.stdout


def test_files(laptop):
    assert "files host refused" in fails_at("files", laptop, 4, files_host="badkey")


def test_one_failure_stops_no_other_cluster_and_c_picks(laptop):
    laptop.configure("badkey", "alpha", "beta")
    result = laptop.run("doctor", "-c", "badkey", "-c", "beta", code=4)
    assert re.findall(r"(?m)^\w+$", result.stdout) == ["badkey", "beta"]
    assert marks(result.stdout)[len(STEPS) :] == [("✓", step) for step in STEPS]
