"""A second submit sends only what changed, whatever has become of the first one's snapshot."""

import os
import shutil

import pytest

from slurmtui.services.runs import code as code_module
from slurmtui.services.submit.submit_request import SubmitRequest
from slurmtui.services.submit.submitter import Submitter
from tests.scenarios.runs.test_code import write

NAMES = ("a.py", "-rf", "it's $(x) *", "caf\udce9", "pkg/deep/b.py", "private/c", "run.sh", "d", "e", "f")
ODD_NAMES = ("two\nlines", "back\\slash")


class Project:
    def __init__(self, sandbox, laptop):
        self.laptop, self.runs, self.code = laptop, sandbox.folder("runs"), laptop.folder / "code"
        self.sandbox = sandbox
        self.uploaded = set()
        for name in NAMES:
            write(self.code, name, content=f"the text of {name!r}")
        write(self.code, "job.toml", content=f'command = "true"\nworkdir = "{self.runs}"\n[code]')
        (self.code / "alias").symlink_to("pkg")
        (self.code / "private").chmod(0o700)
        (self.code / "run.sh").chmod(0o755)

    async def submit(self, during_login=None):
        """Returns the new snapshot, which it has compared with the code."""
        earlier, self.uploaded = set(self.runs.iterdir()), set()
        request = await SubmitRequest(file=str(self.code / "job.toml"), native_options=("--hold",)).read()
        async with self.laptop.workspace() as workspace:
            submitter = Submitter(workspace.clusters, request, str(self.laptop.downloads))
            try:
                await submitter.submit(connect=during_login)
            finally:
                await submitter.close()
        (snapshot,) = set(self.runs.iterdir()) - earlier
        assert (snapshot / ".slurmtui-run").read_text() == request.tag
        assert contents(snapshot) == contents(self.code)
        return snapshot


def contents(top):
    def describe(path):
        found = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        return found.st_mode, path.is_dir() or (path.read_bytes(), int(found.st_mtime), found.st_nlink)

    paths = (path for path in (top, *top.rglob("*")) if path.name != ".slurmtui-run")
    return {str(path.relative_to(top)): describe(path) for path in paths}


@pytest.fixture
def project(sandbox, laptop, monkeypatch):
    laptop.configure("alpha")
    project, start = Project(sandbox, laptop), code_module._CodeUpload.__init__

    def spy(self, *arguments):
        project.uploaded |= set(arguments[-1])
        start(self, *arguments)

    monkeypatch.setattr(code_module._CodeUpload, "__init__", spy)
    return project


@pytest.mark.long
async def test_only_what_changed_is_sent_and_no_snapshot_shares_a_file(project):
    first = await project.submit()
    assert project.uploaded >= set(NAMES)
    before, code = contents(first), project.code
    write(code, "a.py", "new/g.py", content="edited")
    (code / "d").unlink()
    (code / "e").chmod(0o700)
    os.utime(code / "f", (1e9, 1e9))
    second = await project.submit()
    assert not project.uploaded
    (second / "run.sh").write_text("a job wrote this")
    assert contents(first) == before

    async def edit():
        write(code, "f", content="edited while the code was typed")

    write(code, *ODD_NAMES)
    (code / "large").write_bytes(os.urandom(2 << 20))
    await project.submit(edit)
    # The first snapshot still has run.sh.
    assert project.uploaded == {"large", *ODD_NAMES}


@pytest.mark.long
async def test_an_earlier_snapshot_is_not_believed(project):
    first = await project.submit()
    found = (first / "a.py").stat()
    (first / "a.py").write_text("x" * found.st_size)
    os.utime(first / "a.py", ns=(found.st_atime_ns, found.st_mtime_ns))
    for name in ("d", "e", "f"):
        (first / name).unlink()
    (first / "d").symlink_to("/dev/zero")
    os.mkfifo(first / "e")
    (first / "-rf").chmod(0)
    (first / "private/c").chmod(0o777)
    second = await project.submit()
    assert project.uploaded == {"a.py", "d", "e", "f", "-rf"}
    for snapshot in (first, second):
        shutil.rmtree(snapshot)
    await project.submit()
    assert project.uploaded == set(NAMES) | {"job.toml"}


@pytest.mark.long
@pytest.mark.parametrize("absent", [("openssl",), ("openssl", "sha256sum")])
async def test_everything_is_uploaded_only_where_nothing_can_be_checked(project, absent):
    tools = project.sandbox.folder("tools")
    write(tools, *absent, content="#!/bin/sh\nexit 127\n")
    for name in absent:
        (tools / name).chmod(0o755)
    project.laptop.configure(alpha={"host": "alpha", "setup": f"export PATH={tools}:$PATH"})
    await project.submit()
    await project.submit()
    assert project.uploaded >= set(NAMES) if "sha256sum" in absent else not project.uploaded
