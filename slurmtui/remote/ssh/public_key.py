"""Public keys and certificates in their wire form, which is how they are compared."""

import base64
import hashlib

CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"


def key_type(blob: bytes) -> str:
    return blob[4 : 4 + int.from_bytes(blob[:4])].decode("ascii", "replace")


def plain_type(algorithm: str) -> str:
    """The type of the key behind a certificate type or a signature algorithm."""
    name = algorithm.replace(CERTIFICATE_SUFFIX, "@openssh.com" if algorithm.startswith("sk-") else "")
    return "ssh-rsa" if name.startswith("rsa-sha2-") else name


def fingerprint(blob: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def format_key(blob: bytes) -> str:
    return f"{key_type(blob)} {base64.b64encode(blob).decode()}"


def parse_key(text: str) -> bytes | None:
    """The plain key in `TYPE BASE64 [COMMENT]`, or None if it is malformed."""
    try:
        declared_type, encoded, *_ = text.split()
        blob = base64.b64decode(encoded, validate=True)
    except ValueError:
        return None
    # A key is a row of fields that each begin with their length. One cut short overshoots.
    end = 0
    while end < len(blob):
        end += 4 + int.from_bytes(blob[end : end + 4])
    return blob if end == len(blob) and key_type(blob) == plain_type(declared_type) else None
