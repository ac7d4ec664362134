"""Public keys and certificates in their wire form, which is how they are compared."""

import base64
import hashlib

CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"
_FIELDS_OF_A_HOST_KEY = {"ssh-ed25519": 1, "ssh-rsa": 2, "ssh-dss": 4} | {
    f"ecdsa-sha2-nistp{bits}": 2 for bits in (256, 384, 521)
}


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


def parse_revoked_key(text: str) -> bytes | None:
    """As `parse_key`, but a certificate stands for its key, as it does for OpenSSH."""
    try:
        blob = base64.b64decode(text.split()[1], validate=True)
    except (ValueError, IndexError):
        return None
    name = plain_type(key_type(blob))
    if name == key_type(blob) or name not in _FIELDS_OF_A_HOST_KEY:
        return parse_key(text)
    # The key's fields follow the certificate's type and a nonce.
    ends = [0]
    for _ in range(2 + _FIELDS_OF_A_HOST_KEY[name]):
        ends.append(ends[-1] + 4 + int.from_bytes(blob[ends[-1] : ends[-1] + 4]))
    return len(name).to_bytes(4) + name.encode() + blob[ends[2] : ends[-1]]
