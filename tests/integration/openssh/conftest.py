import asyncio
import gc
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from tests.integration.openssh.rig import OpenSshRig
from tests.integration.ssh.rig import until
from tests.sandbox import Sandbox


@pytest.fixture
async def rig(sandbox: Sandbox, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> AsyncIterator[OpenSshRig]:
    """Every test also shows that closing leaves no task, process or folder, and that no error went unseen."""
    unseen: list[object] = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: unseen.append(context))
    # pytest's own folders have paths too long for a socket.
    with tempfile.TemporaryDirectory(prefix="run-", dir="/tmp") as runtime:
        monkeypatch.setenv("XDG_RUNTIME_DIR", runtime)
        rig = OpenSshRig(sandbox, tmp_path, Path(runtime))
        try:
            yield rig
            await rig.transports.close()
            assert asyncio.all_tasks() == {asyncio.current_task()}
            await until(lambda: not rig.leftovers())
        finally:
            for master in rig.user_masters:
                master.kill()
                master.wait()
    gc.collect(1)
    assert not unseen
