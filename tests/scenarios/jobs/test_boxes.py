"""Several plain machines: what they have and who uses it, and a sweep that is divided among them."""

import getpass
import os
import socket

import pytest
from msgspec.structs import replace

from slurmtui import Client, Unreachable
from slurmtui.model.job import Job, State
from slurmtui.schedulers.process import box
from slurmtui.services.nodes import devices
from tests.sandbox import wait_until
from tests.support.gpus import PretendGpus
from tests.support.laptop import Laptop

A_STRANGER = 2**22 + 1


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    pretend = PretendGpus(tmp_path / "nvidia", 5)
    monkeypatch.setenv("PATH", f"{pretend.folder}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return pretend


@pytest.fixture
def laptop(tmp_path):
    return Laptop(tmp_path).configure(box={"scheduler": "process", "gpu_ids": [0, 1, 2, 3]})


def test_who_uses_each_gpu(gpus, laptop):
    script = laptop.file("train.sh", "#!/bin/sh\n#SBATCH --gpus=1\necho $$ >pid\nexec sleep 600\n")
    ref, pid = laptop.run("submit", script, "--workdir", laptop.folder).stdout.strip(), laptop.folder / "pid"
    try:
        wait_until(lambda: pid.exists() and pid.read_text())
        gpus.used_by({1: int(pid.read_text()), 2: os.getpid(), 4: A_STRANGER})
        found = laptop.json("nodes")[0]["box"]
        printed = laptop.run("nodes").stdout
    finally:
        laptop.run("cancel", ref, "--yes")
    task, person = {"user": getpass.getuser(), "job": "1"}, {"user": getpass.getuser(), "job": None}
    assert [gpu["used_by"] for gpu in found["gpus"]] == [[task], [task], [person], [], [dict.fromkeys(task)]]
    assert found["gpus"][0]["memory"] == {"free": (81559 - 1231) << 20, "total": 81559 << 20}
    assert found["used_by"][0] == task and found["load"] >= 0
    assert 0 < found["memory"]["free"] <= found["memory"]["total"]
    assert "train.sh (job 1)" in printed and "an unknown user (not in gpu_ids)" in printed


def test_what_nvidia_smi_does_not_know_stays_unknown():
    tasks = [Job(cluster="a", id=f"7_{n}", name="fit", user="me", state=State.RUNNING) for n in range(3)]
    listed = "0, GPU-a, NVIDIA GB10, rev 2, [N/A], [N/A], [N/A]\napp GPU-a other 7_1\napp GPU-a me 7_2\n"
    cpus, gpu = devices(box.parse(8, "load  1.52 1.60 1.71\nuser other\n", listed, tasks))
    assert (cpus.load, cpus.memory, cpus.users) == ("1.5", "", "other, fit (job 7, 3 tasks)")
    assert (gpu.model, gpu.load, gpu.memory, gpu.users) == ("GB10, rev 2", "", "", "other, fit (job 7_2)")


async def test_the_view_never_calls_a_gpu_free_that_it_cannot_check(gpus, laptop, monkeypatch):
    gpus.used_by({0: A_STRANGER})
    async with laptop.app((80, 24)) as user:
        await user.press("4")
        await user.see_row("GPU 1", "99%", "78.4/79.6 GiB", "free")
        await user.see("3 of 5 GPUs free")
        await user.press("down", "enter")
        await user.see("GPU 0 on box", "Used by an unknown user")
        (gpus.folder / "broken").touch()
        await user.press("escape", "r")
        await user.see("nvidia-smi fails: Failed to initialize NVML")
        await user.see_row("GPU 1", "none of our tasks")
        (gpus.folder / "broken").rename(gpus.folder / "hung")
        monkeypatch.setattr(box, "GPUS", replace(box.GPUS, timeout=0.3))
        await user.press("r")
        await user.see("nvidia-smi does not answer")
        await user.see_row("box", "CPUs", "GiB")


SWEEP = """command = "echo {n} >{out}/n; [ {n} != 1 ] && [ {n} != 8 ] || ! echo 'ValueError: no'"
resources.gpus = 1
sweep.parameters.n = [1, 2, 3, 4, 5, 6, 7, 8]
results.pull = ["{out}"]
"""


@pytest.fixture
def lab(gpus, tmp_path):
    """Boxes with three GPUs and with one, one whose driver is broken, and one that is switched off."""
    broken = PretendGpus(tmp_path / "broken", 1)
    (broken.folder / "broken").touch()

    def own(name, more=""):
        return {"scheduler": "process", "setup": f"export XDG_STATE_HOME={tmp_path / name}{more}"}

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ssh_config = tmp_path / "ssh_config"
        ssh_config.write_text(f"Host off\n HostName 127.0.0.1\n Port {closed.getsockname()[1]}\n")
        laptop = Laptop(tmp_path, ssh_config).configure(
            big=own("big") | {"gpu_ids": [0, 1, 2]},
            small=own("small") | {"gpu_ids": [3]},
            bad=own("bad", f" PATH={broken.folder}:$PATH"),
            off={"scheduler": "process", "host": "off"},
        )
        laptop.file("sweep.toml", f'workdir = "{tmp_path}"\n{SWEEP}')
        yield laptop


def test_a_sweep_is_divided_among_the_boxes_that_are_up_and_have_gpus(lab):
    command = ("submit", "sweep.toml", "--dry-run", "-coff", "-cbig", "-csmall", "-cbad")
    assert "give only -c big -c small -c bad, or add --yes" in lab.run(*command, code=3).stderr
    result = lab.run(*command, "--yes")
    assert [line for line in result.stdout.splitlines() if "--array" in line] == [
        "#SBATCH --array=0-5",
        "#SBATCH --array=6-7",
    ]
    assert "off cannot be reached, so the whole sweep goes to big, small and bad" in result.stderr
    assert "bad gets no task, as it has too few working GPUs" in result.stderr


@pytest.mark.long
def test_one_handle_has_a_sweep_on_several_boxes(lab):
    with Client(config=lab.config) as client:
        with pytest.raises(Unreachable, match="skip_unreachable"):
            client.submit(lab.folder / "sweep.toml", cluster=["big", "off", "small"])
        job = client.submit(lab.folder / "sweep.toml", cluster=["big", "off", "small"], skip_unreachable=True)
        assert job.refs == ("big:1", "small:1")
        folder = job.pull(timeout=60).folder
        assert sorted(int(path.read_text()) for path in folder.rglob("n")) == [*range(1, 9)]
        again = client.attach(*job.refs)
        assert [task.cluster for task in again.wait().tasks] == ["big"] * 6 + ["small"] * 2
        assert list(again.info().causes.values()) == [(0, 7)]
        assert "==> small:1_7 <==\nValueError: no" in again.logs()
        assert {chunk.id for chunk in again.follow()} >= {"1_0", "1_7"}
        assert not again.cancel()


@pytest.mark.long
async def test_the_form_names_several_boxes_and_offers_those_that_are_up(lab):
    async with lab.app((80, 24)) as user:
        await user.press("s")
        await user.see("Submit a job")
        await user.type(str(lab.folder / "sweep.toml"))
        await user.see("--array=0-7")
        await user.press("up", "up", "left", "down")
        await user.type("big, smal")
        await user.see("There is no cluster smal")
        await user.type("l off")
        await user.press("enter")
        await user.see("Run the whole sweep on big and small?")
        await user.press("y")
        await user.see("big:1", "small:1")
    assert len(lab.json("jobs", "-cbig", "-csmall")) >= 2


@pytest.mark.long
def test_boxes_that_share_a_home_do_not_share_an_out(tmp_path):
    def named(name):
        (uname := tmp_path / name / "uname").parent.mkdir()
        uname.write_text(f"#!/bin/sh\necho {name}\n")
        uname.chmod(0o755)
        return {"scheduler": "process", "setup": f"PATH={uname.parent}:$PATH"}

    laptop = Laptop(tmp_path).configure(one=named("one"), two=named("two"))
    with Client(config=laptop.config) as client:
        for name in ("one", "two"):
            job = {"command": f"echo {name} >{{out}}/model", "workdir": tmp_path}
            client.submit(job, cluster=name).wait(timeout=60)
    assert sorted(path.read_text() for path in tmp_path.glob("out/*/model")) == ["one\n", "two\n"]
