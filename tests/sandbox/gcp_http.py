"""The answers of the stand-in for Google Cloud."""

import json
from dataclasses import dataclass, field


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict[str, object] = field(default_factory=dict)

    @classmethod
    def of(cls, value: object, status: int = 200) -> "Reply":
        return cls(json.dumps(value).encode(), status, {"Content-Type": "application/json"})


class Status(Exception):
    """An error, in the form that Google's APIs give it."""

    def __init__(self, code: int, message: str, reason: str = "") -> None:
        info = {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": reason,
            "domain": "googleapis.com",
        }
        self.reply = Reply.of(
            {"error": {"code": code, "message": message, "details": [info] * bool(reason)}}, code
        )


def page(items: dict[str, object], token: str, size: int) -> tuple[list, str]:
    """Returns the values after the token, in the order of their keys, and the next token."""
    keys = [key for key in sorted(items) if key > token.removeprefix("@")]
    return [items[key] for key in keys[:size]], f"@{keys[size - 1]}" if keys[size:] else ""
