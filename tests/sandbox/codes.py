"""One-time codes for pam_oath. They count logins (RFC 4226), so no test waits for a clock."""

import hmac
import os

from tests.sandbox.site import Site, write_file

# How far ahead of the last used code the server looks. A wide window would let wrong codes through.
WINDOW = 20


def hotp(secret: bytes, counter: int) -> str:
    digest = hmac.digest(secret, counter.to_bytes(8), "sha1")
    offset = digest[-1] & 0x0F
    return f"{(int.from_bytes(digest[offset : offset + 4]) & 0x7FFFFFFF) % 10**6:06}"


class OneTimeCodes:
    def __init__(self, site: Site) -> None:
        self._file = write_file(site.directory("oath", 0o700) / "users", "", 0o600)
        self._secrets: dict[str, bytes] = {}
        self._issued: dict[str, int] = {}
        self.pam = (
            f"auth required pam_oath.so usersfile={self._file} window={WINDOW}\n"
            "account required pam_permit.so\n"
            "session required pam_permit.so\n"
        )

    def enrol(self, user: str) -> None:
        self._secrets[user] = os.urandom(20)
        self._issued[user] = 0
        self._set_counter(user, 0)

    def next(self, user: str) -> str:
        self._issued[user] += 1
        counter = self._issued[user]
        # Codes that were asked for and never typed leave the server behind.
        if counter - int(self._records()[user][4]) >= WINDOW:
            self._set_counter(user, counter - WINDOW // 2)
        return hotp(self._secrets[user], counter)

    def _records(self) -> dict[str, list[str]]:
        return {fields[1]: fields for fields in map(str.split, self._file.read_text().splitlines())}

    def _set_counter(self, user: str, counter: int) -> None:
        records = {**self._records(), user: ["HOTP", user, "-", self._secrets[user].hex(), str(counter)]}
        text = "".join(" ".join(fields) + "\n" for fields in records.values())
        write_file(self._file.with_name("next"), text, 0o600).replace(self._file)
