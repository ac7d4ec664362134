"""Reads sbatch options back out of a script or a command line."""

import shlex
from collections.abc import Sequence


def directives(script: str) -> list[str]:
    """The words of the #SBATCH lines, which sbatch stops reading at the first command."""
    found: list[str] = []
    for line in script.splitlines():
        if line.startswith("#SBATCH"):
            lexer = shlex.shlex(line.removeprefix("#SBATCH"), posix=True)
            lexer.whitespace_split = True
            try:
                found += lexer
            except ValueError:
                continue
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return found


def option_value(options: Sequence[str], short: str, long: str) -> str | None:
    """The last value given as `-o x`, `-ox`, `--output x`, `--output=x` or `--out=x`."""
    value = None
    for index, option in enumerate(options):
        name, equals, attached = option.partition("=")
        is_long = len(name) >= len("--err") and long.startswith(name)
        if is_long and equals:
            value = attached
        elif (is_long or option == short) and index + 1 < len(options):
            value = options[index + 1]
        elif option.startswith(short) and option != short:
            value = option.removeprefix(short)
    return value
