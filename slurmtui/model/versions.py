"""Telling a record of a later format from a damaged one."""


def is_newer(fields: object, known: int) -> bool:
    """For decoded JSON. Ask before its other fields are checked, since a newer format may have others."""
    return isinstance(fields, dict) and isinstance(version := fields.get("version"), int) and version > known
