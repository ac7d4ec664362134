"""Turns a file that a person saved into text."""

import codecs

# What Notepad calls Unicode, and what PowerShell's `>` writes. A config may be in it.
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def encoding_of(data: bytes) -> str:
    """Returns "utf-8", unless the data starts with a byte-order mark of UTF-16."""
    return _UTF16.get(data[:2], "utf-8")


def decode_file(data: bytes, errors: str = "strict", *, whole: bool = True) -> str:
    """Returns the text without its byte-order mark. Unless it is `whole`, it may end within a character."""
    return codecs.getincrementaldecoder(encoding_of(data))(errors).decode(data, whole).removeprefix("\ufeff")
