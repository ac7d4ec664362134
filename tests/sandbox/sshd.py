"""OpenSSH servers in front of the clusters."""

import functools
import itertools
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.sandbox.commands import execute, output
from tests.sandbox.ports import LOOPBACK
from tests.sandbox.site import Site, write_file

SSHD = "/usr/sbin/sshd"


@dataclass(frozen=True)
class SshServer:
    name: str
    port: int
    log: Path

    def logins(self) -> int:
        """How many logins the server has accepted so far."""
        return len(re.findall(r"^Accepted \S+ for ", self.log.read_text(errors="replace"), re.MULTILINE))


def make_key(path: Path) -> Path:
    output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", path.name, "-f", path)
    # sshd reads authorized keys as the user who logs in.
    path.with_suffix(".pub").chmod(0o644)
    return path


def keyword(line: str) -> str:
    return re.split(r"[\s=]", line.strip(), maxsplit=1)[0].lower()


def with_defaults(given: Sequence[str], defaults: Sequence[str]) -> list[str]:
    """The defaults that `given` does not replace, then `given`, which may end in Match blocks."""
    # Order alone is not enough: keywords such as IdentityFile and HostKey add up.
    replaced = set(itertools.takewhile(lambda word: word != "match", map(keyword, given)))
    return [*(line for line in defaults if keyword(line) not in replaced), *given]


@functools.cache
def _is_recent() -> bool:
    """Whether this is OpenSSH 9.8 or later."""
    version = re.search(r"OpenSSH_(\d+)\.(\d+)", execute("ssh", "-V").stderr)
    return version is not None and (int(version[1]), int(version[2])) >= (9, 8)


def start_server(
    site: Site,
    name: str,
    lines: Sequence[str],
    *,
    host_key: Path,
    authorized_keys: Path,
    environment: Mapping[str, str],
    sftp: bool,
    pam: str | None,
) -> SshServer:
    folder = site.directory(f"sshd-{name}")
    service = f"{site.root.name}-{name}".lower()
    server = SshServer(name, site.ports.take(), site.log(f"sshd-{name}"))
    pid_file = folder / "pid"

    # sshd obeys one SetEnv line only, and a server without SLURM_CONF would have no cluster.
    variables = dict(environment)
    for line in lines:
        if keyword(line) == "setenv":
            variables.update(word.partition("=")[::2] for word in shlex.split(line)[1:])
    defaults = [
        f"ListenAddress {LOOPBACK}:{server.port}",
        f"HostKey {host_key}",
        f"PidFile {pid_file}",
        f"AuthorizedKeysFile {authorized_keys}",
        f"AllowUsers *-{site.token}",
        "StrictModes no",
        "PasswordAuthentication no",
        "KbdInteractiveAuthentication no",
        "MaxStartups 100",
        "PrintMotd no",
        "SetEnv " + shlex.join(f"{key}={value}" for key, value in variables.items()),
    ]
    if sftp:
        # Not internal-sftp: this one runs through the login shell, so a talkative shell breaks it.
        defaults.append("Subsystem sftp /usr/lib/openssh/sftp-server")
    if pam is not None:
        write_file(Path("/etc/pam.d", service), pam)
        defaults.append("UsePAM yes")
    if _is_recent():
        # Every test comes from one address, which refused logins would otherwise get banned.
        defaults += ["PerSourcePenalties no", f"PAMServiceName {service}"]
    settings = with_defaults([line for line in lines if keyword(line) != "setenv"], defaults)
    config = write_file(folder / "sshd_config", "\n".join(settings) + "\n")

    # Older versions take the name of their PAM service from the name of the program.
    program = folder / service
    program.symlink_to(SSHD)
    Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    site.start(server.log.name, [program, "-D", "-f", config, "-E", server.log], pid_file.exists)
    return server
