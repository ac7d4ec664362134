"""Jobs that really run in a venv, with a module, and in a container."""

import os
import shutil

import pytest

KINDS = pytest.mark.parametrize("scheduler", ["slurm", "process"])


def run(laptop, folder, scheduler, text, setup=None, code=0):
    laptop.configure(site={"host": "noisy", "scheduler": scheduler} | ({"setup": setup} if setup else {}))
    return laptop.run(
        "submit", laptop.file("job.toml", text), "--workdir", folder, "--follow", code=code
    ).stdout


@pytest.fixture
def folder(sandbox):
    """Of the tcsh user, whose jobs inherit no shell function."""
    return sandbox.folder("it's a run", sandbox.csh_user)


@KINDS
def test_a_venv(sandbox, laptop, folder, scheduler):
    if not os.path.exists("/usr/bin/python3"):
        pytest.skip("the system has no python3 that every user can run")
    venv = sandbox.csh_user.home / f"my {scheduler} venv"
    sandbox.run("alpha", "/usr/bin/python3", "-m", "venv", "--without-pip", venv, user=sandbox.csh_user)
    text = f'command = "python -c \'import sys; print(sys.prefix)\'"\n[environment]\nvenv = "~/{venv.name}"'
    assert run(laptop, folder, scheduler, text).endswith(f"\n{venv}\n")


@pytest.mark.long
@KINDS
def test_a_module_is_loaded_and_a_missing_one_stops_the_job(sandbox, laptop, folder, scheduler):
    (folder / "modules/tool").mkdir(parents=True)
    (folder / "modules/tool/1.2").write_text("#%Module\nsetenv TOOL_VERSION 1.2\n")
    text = 'command = "echo has $TOOL_VERSION"\n[environment]\nmodules = ["tool/%s"]'
    setup = "setenv MODULEPATH modules"
    assert run(laptop, folder, scheduler, text % "1.2", setup).endswith("\nhas 1.2\n")
    assert "has" not in run(laptop, folder, scheduler, text % "9", setup, code=1)


@KINDS
def test_a_container(sandbox, laptop, folder, scheduler):
    if not (apptainer := shutil.which("apptainer")):
        pytest.skip("apptainer is not on PATH")
    image = sandbox.folder("my image", sandbox.csh_user)
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp"):
        (image / name).mkdir()
    shutil.copy("/bin/busybox", image / "bin")
    for tool in ("sh", "cat"):
        (image / "bin" / tool).symlink_to("busybox")
    (image / "motto").write_text("from the image\n")
    text = 'command = "cat /motto; echo {v} $A > {out}/v"\n'
    text += f'[environment]\ncontainer = "{image}"\nvariables.A = "$b"\n'
    text += '[sweep.parameters]\nv = ["$(id) it\'s"]'
    assert "from the image" in run(
        laptop, folder, scheduler, text, f"setenv PATH {os.path.dirname(apptainer)}:$PATH"
    )
    assert [path.read_text() for path in folder.glob("out/*/0/v")] == ["$(id) it's $b\n"]
