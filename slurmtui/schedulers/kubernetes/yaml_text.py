"""A manifest as YAML, for people to read and save. What is sent is JSON."""

import json
import re

_PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/][A-Za-z0-9_./-]*", re.IGNORECASE)


def to_yaml(value: object) -> str:
    return "\n".join(_lines(value)) + "\n"


def _lines(value: object) -> list[str]:
    if isinstance(value, dict) and value:
        lines = []
        for key, item in value.items():
            first, *rest = nested = _lines(item)
            if isinstance(item, dict | list) and item:
                indent = "  " if isinstance(item, dict) else ""
                lines += [f"{_scalar(key)}:", *(indent + line for line in nested)]
            else:
                lines += [f"{_scalar(key)}: {first}", *(f"  {line}" for line in rest)]
        return lines
    if isinstance(value, list) and value:
        return [("  " if n else "- ") + line for item in value for n, line in enumerate(_lines(item))]
    if isinstance(value, str) and _suits_a_block(value):
        return ["|", *value[:-1].split("\n")]
    return [_scalar(value)]


def _suits_a_block(text: str) -> bool:
    is_trim = text.endswith("\n") and text == text.strip() + "\n" and len(text) > 1
    return is_trim and text.replace("\n", "").isprintable()


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value):
        return value
    # Not JSON's escapes, as YAML has no surrogate pairs.
    spelled = (
        each if each.isprintable() else f"\\U{ord(each):08x}" for each in re.sub(r'(["\\])', r"\\\1", value)
    )
    return f'"{"".join(spelled)}"'
