"""A config's keys keep working when a later release adds an action."""

from collections import Counter

import pytest
from textual.app import App
from textual.binding import Binding
from textual.widgets import Static

from slurmtui.config import keys
from slurmtui.config.keys import ACTIONS, NO_KEY, Action, Scope
from slurmtui.errors import UsageError
from slurmtui.services.workspace import load_config


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Reads `[keys]` as a release with three more actions would."""
    monkeypatch.setitem(ACTIONS, "archive", Action(Scope.GRID, "f9", ""))
    monkeypatch.setitem(ACTIONS, "compare", Action(Scope.JOBS, "Z,f5", ""))
    monkeypatch.setitem(ACTIONS, "drain", Action(Scope.NODES, "f9", ""))

    def load(text):
        (path := tmp_path / "config.toml").write_text(f"[keys]\n{text}")
        return load_config(path).keys

    return load


def test_the_first_actions_all_stay_and_none_joins_them():
    assert len(set(keys._FIRST_ACTIONS) & ACTIONS.keys()) == len(keys._FIRST_ACTIONS) == 101


@pytest.mark.parametrize(
    ("text", "given_up"),
    [
        ('cancel = "f9"', {"archive": NO_KEY}),
        ('cancel = "Z"', {"compare": "f5"}),
        ('cancel = "Z"\nhold = "f5,f9"', {"compare": NO_KEY, "archive": NO_KEY}),
        ('quit = "f9"', {"archive": NO_KEY, "drain": NO_KEY}),
        ('cancel = "f9"\narchive = "f6"', {}),
        ('compare = "f9"', {"archive": NO_KEY}),
    ],
)
def test_a_later_action_loses_only_the_keys_that_are_in_its_way(load, text, given_up):
    chosen = dict(line.replace('"', "").split(" = ") for line in text.split("\n"))
    assert load(text) == chosen | given_up


@pytest.mark.parametrize("text", ['cancel = "k"', 'archive = "c"', 'cancel = "f9"\narchive = "f9"'])
def test_any_other_clash_is_an_error(load, text):
    with pytest.raises(UsageError, match="already the key for"):
        load(text)


async def test_the_key_reaches_the_users_action_though_the_later_one_has_the_focus(load):
    fired = []

    class Grid(Static, can_focus=True):
        BINDINGS = (Binding("f9", "app.fire('archive')", id="archive"),)

    class Later(App):
        BINDINGS = (Binding("c", "fire('cancel')", id="cancel"),)

        def compose(self):
            yield Grid()

        def action_fire(self, name):
            fired.append(name)

    async with Later().run_test() as pilot:
        await pilot.press("f9")
        pilot.app.set_keymap(load('cancel = "f9"'))
        await pilot.press("f9")
    assert fired == ["archive", "cancel"]


def test_no_default_key_hides_one_that_works_anywhere():
    owners = Counter(key for action in ACTIONS.values() for key in action.keys.split(","))
    anywhere = [action for action in ACTIONS.values() if action.scope in (Scope.APP, Scope.MOVE)]
    assert [key for action in anywhere for key in action.keys.split(",") if owners[key] > 1] == []
