import asyncio
import gc
from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from tests.integration.ssh.rig import Rig
from tests.sandbox import Sandbox


@pytest.fixture
async def rig(sandbox: Sandbox, tmp_path: Path) -> AsyncIterator[Rig]:
    """Every test also shows that closing leaves no task behind, and that no error went unseen."""
    unseen: list[object] = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: unseen.append(context))
    rig = Rig(sandbox, tmp_path)
    yield rig
    await rig.dialer.close()
    assert asyncio.all_tasks() == {asyncio.current_task()}
    gc.collect(1)
    assert not unseen
