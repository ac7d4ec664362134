"""The `slurmtui` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import os
import re
import sys
from contextlib import suppress
from importlib import import_module

import click

from slurmtui import __version__
from slurmtui.base import background
from slurmtui.cli.completion import add_completions
from slurmtui.cli.interrupts import INTERRUPTED, exit_on_signals
from slurmtui.cli.invocation import Invocation, cluster_option
from slurmtui.cli.output import print_error
from slurmtui.errors import ActionFailed, SlurmtuiError, UsageError

# The sections of --help, with each command as `module.command`.
SECTIONS = {
    "Set up": "demo.demo login.login login.logout doctor.doctor completion.completion",
    "Look at jobs": "jobs.jobs jobs.status jobs.info runs.diff logs.logs usage.usage metrics.metrics "
    "metrics.links usage.nodes",
    "Run jobs": "submit.submit submit.rerun jobs.wait watch.watch pool.pool",
    "Change jobs": "actions.cancel actions.hold actions.release actions.requeue actions.signal "
    "actions.time-limit actions.mend actions.rm runs.note",
    "Files": "files.ls files.get files.put",
    "Inside a job": "attach.shell attach.allocate attach.forward attach.proxy attach.code notebook.notebook",
}
_MODULES = {name: module for module, name in re.findall(r"(\w+)\.(\S+)", " ".join(SECTIONS.values()))}


class _Commands(click.Group):
    """Loads a command when it is named, so that the app starts without any."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # With a mistyped name, click looks among them all for a near one.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            self._load(name)
        return self.commands.get(cmd_name)

    def _load(self, name: str) -> click.Command:
        if name not in self.commands:
            command = getattr(import_module(f"slurmtui.cli.{_MODULES[name]}"), name.replace("-", "_"))
            add_completions(command)
            self.add_command(command)
        return self.commands[name]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, entries in SECTIONS.items():
            names = [entry.partition(".")[2] for entry in entries.split()]
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:{width}}", self._load(name).get_short_help_str(200)) for name in names]
                )

    def invoke(self, ctx: click.Context) -> object:
        # Here, because click itself would turn a closed pipe into exit 1.
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            # Click would write this too, and fail on a terminal that has closed.
            with suppress(OSError):
                click.echo(err=True)
            return INTERRUPTED
        except OSError as error:
            # Python would complain again as it flushes stdout on the way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                return 0
            raise ActionFailed(f"{error.filename or 'Output'}: {error.strerror or error}") from None


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="A JOB is cluster:id, or a bare id that only one cluster has. Each command has its own --help.",
)
@click.option("--config", "config_file", metavar="FILE", help="Use this config file.")
@cluster_option
@click.version_option(__version__, prog_name="slurmtui")
@click.pass_context
def slurmtui(context: click.Context, config_file: str | None) -> None:
    """One live grid of your jobs on every cluster, with their logs and files.

    With no command, opens the app.
    """
    invocation = context.ensure_object(Invocation)
    invocation.config_file, invocation.command = config_file, context.invoked_subcommand
    if context.invoked_subcommand is None:
        # Starting makes many objects and no garbage, and collecting would take a fifth of the time.
        gc.disable()
        # The threads that read keys and write to the terminal would wait 5 ms for their turn.
        sys.setswitchinterval(0.001)
        from slurmtui.store.preferences import preferences_file
        from slurmtui.tui.app import SlurmtuiApp

        app = SlurmtuiApp(invocation.open_workspace, preferences_file=preferences_file())
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            raise UsageError("The app needs a terminal", hint="In a script, use `slurmtui jobs`.")
        context.exit(app.run_in_terminal())
    # The same holds for a command, which has no keys to answer meanwhile.
    gc.set_threshold(20_000)


add_completions(slurmtui)


def main() -> None:
    """The entry point: runs the command, prints any error, and exits with its code."""
    exit_on_signals()
    try:
        code = slurmtui.main(prog_name="slurmtui", standalone_mode=False)
    except SlurmtuiError as error:
        with suppress(OSError):
            print_error(error)
        code = error.exit_code
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        code = INTERRUPTED
    except Exception as error:
        from slurmtui.services.crash import report_crash

        with suppress(OSError):
            print_error(report_crash(error))
        code = 1
    # Or Python would look through every object for garbage on its way out.
    gc.freeze()
    background.exit(code)
