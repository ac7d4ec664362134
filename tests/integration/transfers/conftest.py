import pytest

from tests.support.transfers import open_route


@pytest.fixture
async def route(request, sandbox, laptop):
    async with open_route(request.param, sandbox, laptop) as route:
        yield route
