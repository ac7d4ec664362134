"""Turns `{name}` in a shell command into a shell variable, quoted to suit the place where it stands.

A value is never pasted into the command. So whatever it holds, it is data and stays one word.
"""

import re
from collections.abc import Mapping

_NAME = r"(?<!\$)\{(?P<name>[A-Za-z_][A-Za-z0-9_-]*)\}"
_HEREDOC = r"(?<!<)<<-?[ \t]*(?P<quote>['\"\\]?)(?P<end>[A-Za-z_]\w*)['\"]?"
_TOKENS = {
    "'": re.compile(rf"{_NAME}|'"),
    '"': re.compile(rf'{_NAME}|\\.|\$\(|"', re.DOTALL),
    "(": re.compile(rf"{_NAME}|\\.|(?<!\S)#[^\n]*|{_HEREDOC}|[()'\"\n]", re.DOTALL),
}
_FORMS = {"(": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}


class LiteralPlace(ValueError):
    """A placeholder stands in a quoted here-document, where the shell expands nothing."""


def names_in(command: str) -> set[str]:
    return set(re.findall(_NAME, command))


def fill_in(text: str, values: Mapping[str, str]) -> str:
    """For a path, which no shell reads."""
    return re.sub(_NAME, lambda match: values.get(match["name"], match[0]), text)


def substitute(command: str, variables: Mapping[str, str]) -> str:
    """`variables` maps a placeholder to its variable. Other braces are left alone, as awk's are."""
    output = []
    places = ["("]
    heredocs: list[re.Match[str]] = []
    position = 0
    while token := _TOKENS[places[-1]].search(command, position):
        text = token[0]
        output.append(command[position : token.start()])
        position = token.end()
        if token["name"] in variables:
            text = _FORMS[places[-1]] % variables[token["name"]]
        elif text in ("'", '"'):
            places = places[:-1] if places[-1] == text else [*places, text]
        elif text in ("(", "$("):
            places.append("(")
        elif text == ")":
            places = places[:-1] or ["("]
        elif text.startswith("<<"):
            heredocs.append(token)
        while token[0] == "\n" and heredocs:
            body, position = _heredoc(command, position, heredocs.pop(0), variables)
            text += body
        output.append(text)
    return "".join(output) + command[position:]


def _heredoc(
    command: str, start: int, opening: re.Match[str], variables: Mapping[str, str]
) -> tuple[str, int]:
    closing = re.compile(rf"^\t*{opening['end']}$\n?", re.MULTILINE).search(command, start)
    if closing is None:
        # It was a shift, as in $((1 << n)).
        return "", start
    body = command[start : closing.end()]
    if opening["quote"] and (used := names_in(body) & variables.keys()):
        raise LiteralPlace(min(used))

    def variable(match: re.Match[str]) -> str:
        return _FORMS['"'] % variables[match["name"]] if match["name"] in variables else match[0]

    return re.sub(_NAME, variable, body), closing.end()
