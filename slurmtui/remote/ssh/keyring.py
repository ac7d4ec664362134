"""Keys that the person has unlocked, kept in memory so that a reconnect needs nobody."""

import asyncio
from collections import defaultdict

import asyncssh
from asyncssh import SSHKey

from slurmtui.base.text import encode
from slurmtui.errors import LoginRefused
from slurmtui.remote.ssh.failure import LoginFailure
from slurmtui.remote.ssh.person import Person

_TRIES = 3


class Keyring:
    def __init__(self) -> None:
        # By the file's content, so that a key which was replaced is not mistaken for the old one.
        self._unlocked: dict[bytes, SSHKey] = {}
        self._unlocking: defaultdict[bytes, asyncio.Lock] = defaultdict(asyncio.Lock)

    def get(self, encrypted: bytes) -> SSHKey | None:
        return self._unlocked.get(encrypted)

    async def unlock(self, path: str, encrypted: bytes, person: Person) -> SSHKey:
        async with self._unlocking[encrypted]:
            if encrypted not in self._unlocked:
                self._unlocked[encrypted] = await _ask_and_decrypt(path, encrypted, person)
            return self._unlocked[encrypted]


async def _ask_and_decrypt(path: str, encrypted: bytes, person: Person) -> SSHKey:
    instructions = complaint = ""
    for _ in range(_TRIES):
        passphrase = encode(await person.ask(f"Passphrase for {path}:", instructions=instructions))
        try:
            return await asyncio.to_thread(asyncssh.import_private_key, encrypted, passphrase)
        except ValueError as error:
            instructions, complaint = "That passphrase was wrong.", str(error)
    raise LoginFailure(
        LoginRefused,
        "The key for {} was not unlocked",
        f"{path} did not open in {_TRIES} tries: {complaint}.",
        "Connect again, or load the key into your agent with ssh-add.",
    )
