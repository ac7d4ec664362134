"""The services that both clusters share: munge, MariaDB and slurmdbd."""

import os
import shlex

from tests.sandbox.ports import accepts
from tests.sandbox.site import Site, write_file


class Accounting:
    def __init__(self, site: Site, settings: str = "") -> None:
        self._site = site
        self._settings = settings
        self._private = site.directory("accounting", 0o700)
        self._database_socket = self._private / "mariadb.sock"
        self.munge_socket = site.root / "munge.sock"
        self.port = site.ports.take()

    def start(self) -> None:
        self._start_munge()
        self._start_database()
        self.start_slurmdbd()

    def _start_munge(self) -> None:
        key = write_file(self._private / "munge.key", os.urandom(64).hex(), 0o600)
        argv = [
            "munged",
            "--foreground",
            # It distrusts every folder below a world-writable one.
            "--force",
            f"--key-file={key}",
            f"--socket={self.munge_socket}",
            f"--pid-file={self._private}/munged.pid",
            f"--seed-file={self._private}/munged.seed",
        ]
        self._site.start("munged", argv, lambda: accepts(self.munge_socket))

    def _start_database(self) -> None:
        options = [
            "--no-defaults",
            "--user=root",
            f"--datadir={self._private}/data",
            f"--tmpdir={self._private}",
            # The data is thrown away, so nothing needs to wait for the disk.
            "--debug-no-sync",
            "--innodb-flush-method=nosync",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-doublewrite=0",
            "--innodb-file-per-table=0",
            "--innodb-log-file-size=16M",
        ]
        install = shlex.join(["mariadb-install-db", *options, "--skip-test-db", "--skip-name-resolve"])
        serve = shlex.join(["mariadbd", *options, "--skip-networking", f"--socket={self._database_socket}"])
        argv = ["sh", "-c", f"{install} && exec {serve}"]
        self._site.start("mariadbd", argv, lambda: accepts(self._database_socket))

    def start_slurmdbd(self) -> None:
        settings = f"""\
AuthType=auth/munge
AuthInfo=socket={self.munge_socket}
CommunicationParameters=NoInAddrAny
DbdHost=localhost
DbdPort={self.port}
PidFile={self._private}/slurmdbd.pid
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
{self._settings}
"""
        write_file(self._private / "slurmdbd.conf", settings, 0o600)
        env = {
            **self._site.loopback_environment,
            # slurmdbd looks for its own file next to this one.
            "SLURM_CONF": f"{self._private}/slurm.conf",
            "MYSQL_UNIX_PORT": str(self._database_socket),
        }
        self._site.start("slurmdbd", ["slurmdbd", "-D"], lambda: accepts(self.port), env)
