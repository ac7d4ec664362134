"""The `slurmtui` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import os
import signal
import sys
from types import FrameType

import click

from slurmtui import __version__
from slurmtui.cli import actions, demo, doctor, files, inside, jobs, logs, metrics, pool, submit, usage, watch
from slurmtui.cli.completion import completion, offer_completions
from slurmtui.cli.invocation import Invocation, cluster_option
from slurmtui.cli.output import print_error
from slurmtui.errors import ActionFailed, SlurmtuiError, UsageError

_INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        # Here, because click itself would turn a closed pipe into exit 1.
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except OSError as error:
            # Python would complain again as it flushes stdout on the way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                return 0
            raise ActionFailed(f"{error.filename or 'Output'}: {error.strerror or error}") from None
        return result


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="JOB is cluster:id, or a bare id that only one cluster has.",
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
    invocation.config_file = config_file
    if context.invoked_subcommand is None:
        # Starting makes many objects and no garbage, and collecting would take a fifth of the time.
        gc.disable()
        # The threads that read keys and write to the terminal would wait 5 ms for their turn.
        sys.setswitchinterval(0.001)
        from slurmtui.config.preferences import preferences_file
        from slurmtui.tui.app import SlurmtuiApp

        app = SlurmtuiApp(invocation.open_workspace, preferences_file=preferences_file())
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            raise UsageError("The app needs a terminal", hint="In a script, use `slurmtui jobs`.")
        context.exit(app.run_in_terminal())


for command in (
    jobs.jobs,
    jobs.status,
    jobs.info,
    jobs.wait,
    logs.logs,
    submit.submit,
    submit.rerun,
    *actions.COMMANDS,
    files.ls,
    files.get,
    files.put,
    *usage.COMMANDS,
    *metrics.COMMANDS,
    *inside.COMMANDS,
    pool.pool,
    watch.watch,
    doctor.doctor,
    completion,
    demo.demo,
):
    slurmtui.add_command(command)
    offer_completions(command)
offer_completions(slurmtui)


def _as_if_interrupted(_: int, frame: FrameType | None) -> None:
    """So that connections are closed. In the background SIGINT is ignored."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _as_if_interrupted)
    try:
        code = slurmtui.main(prog_name="slurmtui", standalone_mode=False)
    except SlurmtuiError as error:
        print_error(error)
        code = error.exit_code
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        code = _INTERRUPTED
    except Exception as error:
        from slurmtui.services.crash import report_crash

        print_error(report_crash(error))
        code = 1
    sys.exit(code)
