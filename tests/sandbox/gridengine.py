"""A real Grid Engine cell on one host, with an OpenSSH server in it, in namespaces of its own.

Its daemons listen on every address, hence the network namespace. Grid Engine wants a host name that
resolves to itself, hence the name and the mounts. execd kills by a group id that every cell hands out
alike, hence the process ids. The cell keeps another time zone than the machine.
"""

import itertools
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from tests.sandbox.commands import BASE_ENVIRONMENT, PATH, output
from tests.sandbox.requirements import check_machine, check_namespaces
from tests.sandbox.site import Site, write_file
from tests.sandbox.ssh_client import SshFiles
from tests.sandbox.sshd import SSHD
from tests.sandbox.users import create_user
from tests.sandbox.waiting import wait_until

HOST = "node-07"
ALIAS = "cell"
ZONE = "Asia/Kathmandu"
CLIENTS = ("qacct", "qconf", "qdel", "qhold", "qrls", "qstat", "qsub")

_SHARED, _PROGRAMS = Path("/usr/share/gridengine"), Path("/usr/lib/gridengine")
_NAMESPACES = ("--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
# As process 1 it must collect orphans. When it ends, so does all else in the namespaces.
_INIT = """
set -e
ip link set lo up
hostname "$1"
mount --bind "$2/hosts" /etc/hosts
mount --bind "/usr/share/zoneinfo/$3" /etc/localtime
touch "$2/ready"
while :; do sleep 3600 & wait; done
"""
# Only a name for the host key.
_PORT = 2222


def _edited(text: str, **settings: object) -> str:
    """Grid Engine's files have a key and a value on each line."""
    lines = text.replace("\\\n", "").splitlines()
    kept = [line for line in lines if line.strip() and line.split()[0] not in settings]
    return "\n".join([*kept, *(f"{key} {value}" for key, value in settings.items())]) + "\n"


class Cell:
    """Has the queues all.q and short.q, the parallel environment smp, and 2 of the resource gpu."""

    def __enter__(self) -> "Cell":
        check_machine(gridengine=True)
        check_namespaces(*_NAMESPACES)
        self._site = Site()
        self._folders = itertools.count(1)
        self.root = self._site.directory("cell")
        self.accounting = self.root / "default/common/accounting"
        self.environment = {
            "SGE_ROOT": str(self.root),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": "6444",
            "SGE_EXECD_PORT": "6445",
        }
        try:
            self.user = create_user(self._site, "ada")
            self._start()
            self._open_doors()
        except BaseException:
            self._site.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._site.close()

    def run(
        self, *argv: str | Path, cwd: Path | None = None, as_user: bool = False, check: bool = True
    ) -> str:
        """In the cell, as its manager or as its user."""
        user = self.user
        become = ("setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups") * as_user
        environment = BASE_ENVIRONMENT | self.environment | {"HOME": str(user.home)}
        return output(*self._enter, *become, *argv, cwd=cwd or "/", env=environment, check=check)

    def qsub(self, body: str, *options: str, cwd: Path) -> str:
        """As the user would by hand. Returns the job's number."""
        script = self.user.write(cwd / "by-hand.sh", f"#!/bin/sh\n{body}\n")
        answer = self.run("qsub", "-terse", "-S", "/bin/sh", *options, script.name, cwd=cwd, as_user=True)
        return re.split(r"[.\n]", answer)[0]

    def folder(self, name: str) -> Path:
        """A new one of the user's."""
        path = self.user.home / f"run-{next(self._folders)}" / name
        path.mkdir(parents=True)
        return self.user.own(path)

    def delete_all(self) -> None:
        self.run("qdel", "-u", "*", check=False)
        wait_until(lambda: not self.run("qstat", "-u", "*"), what="an empty queue")

    def _daemon(self, name: str, ready: Callable[[], object]) -> None:
        # SGE_ND keeps it in the foreground.
        self._site.start(name, [*self._enter, f"/usr/sbin/{name}"], ready, self.environment | {"SGE_ND": "1"})

    def _start(self) -> None:
        write_file(self.root / "hosts", f"127.0.0.1 {HOST} localhost\n")
        init = ["unshare", *_NAMESPACES, "sh", "-c", _INIT, "init", HOST, self.root, ZONE]
        self._site.start("namespaces", init, (self.root / "ready").exists)
        spaces = f"/proc/{self._site.pids['namespaces']}/ns"
        kinds = {"net": "net", "uts": "uts", "mount": "mnt", "pid": "pid_for_children"}
        self._enter = ("nsenter", *(f"--{kind}={spaces}/{file}" for kind, file in kinds.items()), "--wd=.")
        self._write_spool()
        self._daemon("sge_qmaster", lambda: HOST in self.run("qconf", "-sh", check=False))
        self._configure()
        self._daemon("sge_execd", lambda: "all.q@" in self.run("qselect", "-l", "arch=*", check=False))

    def _write_spool(self) -> None:
        root, common = self.root, self.accounting.parent
        for folder in (common, root / "db", root / "qmaster/job_scripts", root / "execd"):
            folder.mkdir(parents=True)
        for folder in (common, common.parent, root / "execd"):
            folder.chmod(0o755)
        for name in ("bin", "lib", "util", "utilbin"):
            (root / name).symlink_to(Path("/var/lib/gridengine", name))
        write_file(common / "act_qmaster", f"{HOST}\n")
        write_file(self.accounting, "")
        bootstrap = _edited(
            (_SHARED / "default-bootstrap").read_text(),
            admin_user="none",
            ignore_fqdn="true",
            spooling_params=root / "db",
            qmaster_spool_dir=root / "qmaster",
        )
        write_file(common / "bootstrap", bootstrap)
        configuration = _edited(
            (_SHARED / "default-configuration").read_text(),
            execd_spool_dir=root / "execd",
            mailer="/bin/true",
            administrator_mail="none",
            login_shells="none",
            # The tests themselves are root, and submit as that where the cell is this machine's.
            min_uid=0,
            min_gid=0,
            max_aj_tasks=50,
            load_report_time="00:00:02",
            reporting_params="accounting=true reporting=false accounting_flush_time=00:00:00",
        )
        self.run(_PROGRAMS / "spoolinit", "berkeleydb", "libspoolb", root / "db", "init")
        for kind, source in (
            ("configuration", write_file(root / "global", configuration)),
            ("complexes", _SHARED / "util/resources/centry"),
            ("usersets", _SHARED / "util/resources/usersets"),
            ("managers", "root"),
        ):
            self.run(_PROGRAMS / "spooldefaults", kind, source)

    def _load(self, option: str, text: str) -> None:
        self.run("qconf", option, write_file(self.root / "loaded", text))

    def _configure(self) -> None:
        self.run("qconf", "-as", HOST)
        promptly = {"schedule_interval": "0:0:1", "flush_submit_sec": 1, "flush_finish_sec": 1}
        scheduler = self.run("qconf", "-ssconf")
        self._load(
            "-Msconf", _edited(scheduler, **promptly, schedd_job_info="true", job_load_adjustments="NONE")
        )
        self._load(
            "-Mc", self.run("qconf", "-sc") + "gpu gpu INT <= YES JOB 0 0\ncard card INT <= YES YES 0 0\n"
        )
        unused = dict.fromkeys(("user_lists", "xuser_lists", "start_proc_args", "stop_proc_args"), "NONE")
        parallel = {"allocation_rule": "$pe_slots", "control_slaves": "FALSE", "job_is_first_task": "TRUE"}
        parallel |= {"urgency_slots": "min", "accounting_summary": "FALSE", "qsort_args": "NONE"}
        self._load("-Ap", _edited("", pe_name="smp", slots=99, **unused, **parallel))
        # Its shell stays csh, which is not told by a script's first line, as on a new cell.
        queue = _edited(
            self.run("qconf", "-sq"),
            hostlist=HOST,
            slots=12,
            pe_list="smp",
            # A busy machine would close the queue.
            load_thresholds="NONE",
            tmpdir=self._site.directory("tmp", 0o1777),
        )
        self._load("-Aq", _edited(queue, qname="all.q", complex_values="gpu=2,card=8"))
        self._load("-Aq", _edited(queue, qname="short.q", seq_no=1, h_rt="0:30:0"))

    def _open_doors(self) -> None:
        """`bin` has the clients for a PATH outside, and `ssh_config` has the host ALIAS."""
        enter = shlex.join(self._enter)
        self.bin = self._site.directory("bin")
        for name in CLIENTS:
            write_file(self.bin / name, f'#!/bin/sh\nPATH={PATH} exec {enter} {name} "$@"\n', 0o755)
        files = SshFiles(self._site)
        settings = [
            f"HostKey {files.host_key}",
            f"AuthorizedKeysFile {files.key}.pub",
            f"AllowUsers {self.user.name}",
            "StrictModes no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "Subsystem sftp /usr/lib/openssh/sftp-server",
            "SetEnv " + " ".join(f"{key}={value}" for key, value in self.environment.items()),
        ]
        config = write_file(self._site.root / "sshd_config", "\n".join(settings) + "\n")
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        # One server for each connection, on the proxy's stdin and stdout, so that nothing listens.
        proxy = f"ProxyCommand {enter} {SSHD} -i -f {config} -E {self._site.log('sshd')}"
        files.trust(_PORT)
        files.add_host(ALIAS, _PORT, self.user.name, files.key, [proxy])
        self.ssh_config = files.config
