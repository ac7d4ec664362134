"""Tab completion in a shell, and the `completion` command. It reads only local files, and never logs in."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    add_completion_class,
    get_completion_class,
    split_arg_string,
)

from slurmtui.base.text import printable
from slurmtui.cli.invocation import Invocation
from slurmtui.errors import SlurmtuiError

if TYPE_CHECKING:
    from slurmtui.services.workspace import Workspace

_Candidates = dict[str, str]
"""Each completion, mapped to its description."""


@add_completion_class
class _Bash(BashComplete):
    """Bash completion that handles `cluster:id`. Click's own script cannot, as a colon ends a word."""

    source_template = """\
%(complete_func)s() {
    local kind word
    COMPREPLY=()
    while IFS=, read -r kind word; do
        case $kind in
            plain) COMPREPLY+=("$word") ;;
            file | dir) compopt -o default 2>/dev/null ;;
        esac
    done < <(TYPED="${COMP_LINE:0:COMP_POINT}" LAST_PART="$2" %(complete_var)s=bash_complete "$1")
}
complete -F %(complete_func)s %(prog_name)s
"""

    def source(self) -> str:
        # Without click's warning about a Mac's bash 3, which lacks only compopt, and so only file names.
        return self.source_template % self.source_vars()

    def get_completion_args(self) -> tuple[list[str], str]:
        typed = os.environ.get("TYPED", "")
        words = split_arg_string(typed)[1:]
        self._word = "" if typed.endswith(" ") or not words else words.pop()
        return words, self._word

    # Quoted, here and below, since click 8.3's class takes no type argument.
    def format_completion(self, item: "CompletionItem[str]") -> str:
        already_there = self._word.removesuffix(os.environ.get("LAST_PART", ""))
        return f"{item.type},{item.value.removeprefix(already_there)}"


class _CompletedString(click.types.StringParamType):
    """A string parameter whose completions come from `find`."""

    def __init__(self, find: "Callable[[Workspace, str], Awaitable[_Candidates]]") -> None:
        self._find = find

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem[str]]":
        import asyncio

        from slurmtui.cli.prompts import TerminalPrompter

        invocation = ctx.ensure_object(Invocation)
        invocation.config_file = ctx.find_root().params.get("config_file")

        async def find() -> _Candidates:
            async with invocation.open_workspace(TerminalPrompter()) as workspace:
                return await self._find(workspace, incomplete)

        # A message would garble the line that is being typed. The command itself will give it.
        with suppress(SlurmtuiError):
            return [
                CompletionItem(word, help=printable(about)) for word, about in asyncio.run(find()).items()
            ]
        return []


async def _clusters(workspace: "Workspace", typed: str) -> _Candidates:
    clusters = workspace.config.clusters.items()
    return {name: cluster.host or "this machine" for name, cluster in clusters if name.startswith(typed)}


async def _jobs(workspace: "Workspace", typed: str) -> _Candidates:
    from slurmtui.services.jobs.store_sync import stored_references

    return await stored_references(workspace.clusters, typed)


class _Files(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem[str]]":
        return [CompletionItem(incomplete, type="file")]


_BY_NAME = {
    "cluster": _CompletedString(_clusters),
    **dict.fromkeys(("job", "jobs", "references"), _CompletedString(_jobs)),
    **dict.fromkeys(("config_file", "file", "file_and_options", "output"), _Files()),
}


def add_completions(command: click.Command) -> None:
    """Gives a command's parameters their completions. It goes by name, so a new command gets them too."""
    for param in command.params:
        if param.type is click.STRING:
            param.type = _BY_NAME.get(param.name or "", param.type)


@click.command()
@click.argument("shell", type=click.Choice(("bash", "zsh", "fish"), case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that sets up Tab completion in a shell.

    It completes commands, clusters and job ids. Put your shell's line in its start-up file:

    \b
      eval "$(slurmtui completion bash)"
      eval "$(slurmtui completion zsh)"
      slurmtui completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "slurmtui", "_SLURMTUI_COMPLETE").source())
