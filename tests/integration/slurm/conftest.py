import pytest

from tests.integration.slurm.rig import connected


@pytest.fixture
async def site(sandbox, tmp_path):
    async with connected(sandbox, tmp_path) as site:
        yield site
