"""Measure the app against the sandbox, beside turm, lazyslurm-py and an empty Textual app."""

import argparse
import os
import sys
import time

from benchmarks import report
from benchmarks.parts import (
    browse,
    cloud,
    filter_sort,
    idle,
    keys,
    logs,
    memory,
    ranking,
    reconnect,
    resubmit,
    shared_login,
    soak,
    start,
    transfers,
)
from benchmarks.stage import Stage
from benchmarks.terminal import NotMeasured
from tests.sandbox import Sandbox, SandboxError

PARTS = {
    "start": start,
    "shared": shared_login,
    "keys": keys,
    "filter": filter_sort,
    "memory": memory,
    "logs": logs,
    "idle": idle,
    "reconnect": reconnect,
    "transfers": transfers,
    "resubmit": resubmit,
    "ranking": ranking,
    "browse": browse,
    "cloud": cloud,
    "soak": soak,
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--markdown", action="store_true", help="print the table for docs/benchmarks.md")
    parser.add_argument("--starts", type=int, default=15, metavar="N", help="starts per median (default: 15)")
    parser.add_argument(
        "--loads", type=int, default=3, metavar="N", help="full loads per median (default: 3)"
    )
    parser.add_argument("--minutes", type=int, default=30, metavar="N", help="of the soak (default: 30)")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    if min(arguments.starts, arguments.loads, arguments.minutes) < 1:
        parser.error("--starts, --loads and --minutes must be at least 1")
    return arguments


def run_part(name, stage, format_row):
    """Prints a part's rows. Returns what went wrong in it, and the seconds that it took."""
    began, figures, problems = time.monotonic(), [], []
    try:
        for figure in PARTS[name].measure(stage):
            figures.append(figure)
    except NotMeasured as error:
        problems.append(f"Not measured in full: {name}\n{error}")
    for cells in report.rows(figures):
        print(format_row(cells), flush=True)
    return report.over_limit(figures) + problems, time.monotonic() - began


def main():
    arguments = parse_arguments()
    format_row = report.markdown_row if arguments.markdown else report.plain_row
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.2f} before the run.", file=sys.stderr)
    try:
        with Sandbox() as sandbox:
            stage = Stage(sandbox, arguments.starts, arguments.loads, arguments.minutes)
            print(report.markdown_header() if arguments.markdown else format_row(report.HEADER), flush=True)
            outcomes = {name: run_part(name, stage, format_row) for name in arguments.parts or PARTS}
    except SandboxError as error:
        print(error, file=sys.stderr)
        return 1
    print("Took:", ", ".join(f"{name} {took:.0f} s" for name, (_, took) in outcomes.items()), file=sys.stderr)
    problems = [problem for of_part, _ in outcomes.values() for problem in of_part]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
