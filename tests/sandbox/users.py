"""System users that belong to one sandbox."""

import contextlib
import grp
import os
import pwd
import random
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tests.sandbox.commands import PATH, SandboxError
from tests.sandbox.site import Site, write_file

# Far from the ids of people, whose files and processes must never look like a sandbox's.
IDS = range(30000, 60000)


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    home: Path
    shell: str

    def own(self, path: Path) -> Path:
        """Give the user this path and the folders between their home and it."""
        for part in (path, *path.parents):
            if part.is_relative_to(self.home):
                os.chown(part, self.uid, self.gid)
        return path

    def write(self, path: str | Path, text: str, mode: int = 0o644) -> Path:
        """Write a file in the user's home, as theirs."""
        target = self.home / path
        target.parent.mkdir(parents=True, exist_ok=True)
        return self.own(write_file(target, text, mode))


def _unused_id() -> int:
    used = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    for entry in os.scandir("/proc"):
        with contextlib.suppress(OSError):
            used.add(entry.stat().st_uid)
    return random.SystemRandom().choice([number for number in IDS if number not in used])


def create_user(site: Site, stem: str, shell: str = "bash", files: Mapping[str, str] | None = None) -> User:
    if not (program := shutil.which(shell, path=PATH)):
        raise SandboxError(f"The shell {shell} is not installed.")
    name = f"{stem}-{site.token}"
    home = site.directory("home") / name
    site.change_system(
        "useradd",
        f"--uid={_unused_id()}",
        "--user-group",
        "--no-create-home",
        "--no-log-init",
        "--key=SUB_UID_COUNT=0",
        "--key=SUB_GID_COUNT=0",
        # No password matches, yet sshd does not take the account for locked.
        "--password=*",
        f"--home-dir={home}",
        f"--shell={program}",
        name,
    )
    entry = pwd.getpwnam(name)
    user = User(name, entry.pw_uid, entry.pw_gid, home, program)
    home.mkdir()
    user.own(home).chmod(0o755)
    for path, text in (files or {}).items():
        user.write(path, text)
    return user
