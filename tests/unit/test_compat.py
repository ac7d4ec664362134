"""The libraries' private names that slurmtui uses still exist, and only the compat modules use them."""

import ast
import gc
import inspect
from importlib import import_module
from pathlib import Path

import asyncssh
import pytest
from textual._styles_cache import StylesCache
from textual.app import App
from textual.drivers.linux_driver import LinuxDriver
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets._toast import ToastRack
from textual_plotext import Plot

import slurmtui
from slurmtui.remote.ssh import compat as ssh_compat

PACKAGE = Path(slurmtui.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
OTHER_MODULES = sorted(name for name, path in SOURCES.items() if path.name != "compat.py")
TEXTUAL = {
    App: "_batch_count _close_messages_no_wait _display _driver _exception _exit_renderables "
    "_fatal_error _notifications _print_error_renderables _refresh_notifications _unnotify",
    LinuxDriver: "_file _must_signal_resume _sigcont_application",
    Screen: "_dirty_widgets _layout_required _message_loop_exit _on_timer_update",
    Widget: "_bindings _context _exchange_repaint_regions",
    ToastRack: "_toast_id",
    StylesCache: "get_inner_outer",
    Plot: "_limit_size",
}


@pytest.fixture(autouse=True)
def _no_garbage_of_other_tests():
    """On Python 3.11.7, `ast.parse` raises SystemError if a finalizer formats a traceback meanwhile."""
    gc.collect()


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def nodes_of(module):
    return list(ast.walk(ast.parse(SOURCES[module].read_text())))


def attributes_used(nodes):
    return {node.attr for node in nodes if isinstance(node, ast.Attribute) and is_private(node.attr)}


def names_defined(nodes):
    """The private functions, variables and attributes of `self` that get a value there."""
    names = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                names.add(name)
    return set(filter(is_private, names))


@pytest.mark.parametrize(
    ("owner", "name"), [(owner, name) for owner in TEXTUAL for name in TEXTUAL[owner].split()]
)
def test_textual_still_has_each_name(owner, name):
    assert ssh_compat._has(owner, name)


def test_asyncssh_still_has_each_name():
    assert ssh_compat.changed_names() == []


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("_make_global_request", lambda self, request, another: None),
        ("_force_close", lambda self, exc, another: None),
        ("process_packet", None),
    ],
)
def test_a_changed_method_of_asyncssh_is_named(monkeypatch, name, replacement):
    monkeypatch.setattr(asyncssh.SSHClientConnection, name, replacement)
    assert ssh_compat.changed_names() == [f"SSHClientConnection.{name}"]


def library_names_in(module):
    """The private names by which its classes override or overwrite something of a library's."""
    found = set()
    for node in ast.parse(SOURCES[module].read_text()).body:
        if isinstance(node, ast.ClassDef) and node.bases:
            bases = getattr(import_module(module), node.name).__mro__
            foreign = [base for base in bases if base.__module__.startswith(("textual", "asyncssh"))]
            names = names_defined(list(ast.walk(node)))
            found |= {name for name in names for base in foreign if ssh_compat._has(base, name)}
    return found


@pytest.mark.parametrize(
    ("module", "listed"),
    [
        ("slurmtui.tui.compat", " ".join(TEXTUAL.values()).split()),
        (
            ssh_compat.__name__,
            [*ssh_compat.OVERRIDDEN, *(name for names in ssh_compat.USED.values() for name in names)],
        ),
    ],
)
def test_each_private_name_in_a_compat_module_is_listed(module, listed):
    nodes = nodes_of(module)
    used = (attributes_used(nodes) - names_defined(nodes)) | library_names_in(module)
    assert used == set(filter(is_private, listed))


def test_each_override_of_the_connection_is_listed():
    methods = {
        name for name, value in vars(ssh_compat.PatchedConnection).items() if inspect.isfunction(value)
    }
    assert methods & set(dir(asyncssh.SSHClientConnection)) == {"__init__", *ssh_compat.OVERRIDDEN}


def is_undocumented(node):
    match node:
        case ast.ImportFrom(module, names) if not module.startswith(("slurmtui", "__future__")):
            parts = [*module.split("."), *(alias.name for alias in names)]
            return module.startswith("asyncssh.") or any(map(is_private, parts))
        case ast.Attribute(ast.Name("asyncssh"), name):
            return name not in asyncssh.__all__ and not name.isupper()
    return False


def test_no_other_module_uses_a_private_name_of_a_library():
    nodes = {module: nodes_of(module) for module in OTHER_MODULES}
    of_named_tuples = {"_asdict", "_fields", "_replace"}
    ours = of_named_tuples.union(*map(names_defined, nodes.values()))
    found = {
        module: (attributes_used(nodes[module]) - ours)
        | {ast.unparse(node) for node in nodes[module] if is_undocumented(node)}
        | library_names_in(module)
        for module in OTHER_MODULES
    }
    assert {module: names for module, names in found.items() if names} == {}
