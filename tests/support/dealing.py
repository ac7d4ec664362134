"""How `--dist loadgroup` deals the tests out: one by one, and those that take longest first."""

import pytest

_OTHER_SANDBOXES = ("gridengine", "kubernetes")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    if not getattr(config.option, "loadgroup", False):
        return (yield)
    for item in items:
        if group := _group(item):
            item.add_marker(pytest.mark.xdist_group(group))
    # xdist reads the marks, and -m and -k choose.
    yield
    units = {}
    for item in items:
        units.setdefault(_group(item) or item, []).append(item)
    usual = float(config.getini("timeout"))
    ordered = sorted(units.values(), key=lambda unit: _weight(unit, usual), reverse=True)
    # Each worker is handed a second unit with its first, so those are the lightest.
    count = config.workerinput["workercount"]
    first, rest = ordered[:count], ordered[count:]
    items[:] = [item for unit in (*first, *rest[-count:], *rest[:-count]) for item in unit]
    return None


def _group(item):
    """The name of the tests that share something slow to start, and so stay with one worker."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    kinds = [value.partition(" ")[0] for value in values if isinstance(value, str)]
    for name in _OTHER_SANDBOXES:
        if name in (*item.fixturenames, *kinds) and item.get_closest_marker("long"):
            return f"{name}-{item.nodeid.split('/')[1]}"
    fixtures = (definitions[-1] for definitions in item._fixtureinfo.name2fixturedefs.values())
    return item.path.stem if any(fixture.scope == "module" for fixture in fixtures) else None


def _weight(unit, usual_timeout):
    """A rough guess at its seconds, from what its tests are marked with."""
    seconds = 0
    for item in unit:
        timeout = item.get_closest_marker("timeout")
        if timeout and timeout.args[0] > usual_timeout:
            seconds += timeout.args[0] / 4
        else:
            seconds += 15 if item.get_closest_marker("long") else 1
    return seconds
