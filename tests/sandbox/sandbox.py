"""The sandbox as tests see it."""

import contextlib
import itertools
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar, Self

from tests.sandbox.accounting import Accounting
from tests.sandbox.cluster import Cluster
from tests.sandbox.codes import OneTimeCodes
from tests.sandbox.commands import BASE_ENVIRONMENT, output
from tests.sandbox.link import Link
from tests.sandbox.requirements import check_machine
from tests.sandbox.site import Site, write_file
from tests.sandbox.ssh_client import SshFiles
from tests.sandbox.sshd import SshServer, start_server
from tests.sandbox.users import User, create_user
from tests.sandbox.waiting import wait_until

CLUSTERS = ("alpha", "beta")
ACCOUNT = "research"
# Beta's login node shows times in another zone than alpha's.
LOGIN_VARIABLES = {"beta": {"TZ": "Asia/Tokyo"}}


class Sandbox:
    """Use as `with Sandbox() as sandbox:`. Finished jobs stay in squeue for at least `min_job_age` s.

    A new job can take 5 s to reach sacct. The bash of `user` reads no profile, so test profiles and `module`
    as `other_user` or `csh_user`. The hosts in `ssh_config` are:

        alpha, beta  a key and bash; beta has TZ=Asia/Tokyo
        noisy        alpha as a tcsh user whose .cshrc prints, which breaks SFTP
        badkey       alpha with a key that the server refuses
        mfa          alpha with a key and a one-time code from `next_code()`
        behind       beta through mfa as jump host
        single       alpha with MaxSessions 1
        nosftp       alpha without SFTP
    """

    running: ClassVar[list["Sandbox"]] = []
    starts: ClassVar[int] = 0
    """Both are of this process."""

    def __init__(self, min_job_age: int = 10, slurm_conf: str = "", slurmdbd_conf: str = "") -> None:
        """The two texts are further lines for those files."""
        self._slurm_conf, self._slurmdbd_conf = slurm_conf, slurmdbd_conf
        self.min_job_age = min_job_age
        self.clusters: dict[str, Cluster] = {}
        self.servers: dict[str, SshServer] = {}
        self._numbers = itertools.count(1)
        self._exits = contextlib.ExitStack()
        self._links: list[Link] = []
        self._keeps_user = False

    def __enter__(self) -> Self:
        check_machine()
        Sandbox.starts += 1
        self._site = Site()
        self.root = self._site.root
        self.janitor_pid = self._site.janitor_pid
        self._exits.callback(self._site.close)
        try:
            self._start()
        except BaseException:
            self._exits.close()
            raise
        self.running.append(self)
        self._exits.callback(self.running.remove, self)
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def _start(self) -> None:
        self._accounting = accounting = Accounting(self._site, self._slurmdbd_conf)
        _in_parallel(accounting.start, lambda: self._start_logins(accounting))
        self._sacctmgr("add", "cluster", ",".join(CLUSTERS))
        self._sacctmgr("add", "account", ACCOUNT)
        self._add_to_account(self.user, self.other_user, self.csh_user)
        _in_parallel(*(cluster.start for cluster in self.clusters.values()))
        self._logged = self._controller_log_sizes()

    def _start_logins(self, accounting: Accounting) -> None:
        self.clusters = {
            name: Cluster(self._site, name, accounting, self.min_job_age, self._slurm_conf)
            for name in CLUSTERS
        }
        self._ssh = SshFiles(self._site)
        self.ssh_config, self.known_hosts = self._ssh.config, self._ssh.known_hosts
        self.key, self.wrong_key, self.host_key = self._ssh.key, self._ssh.wrong_key, self._ssh.host_key
        self._codes = OneTimeCodes(self._site)
        self.code_pam = self._codes.pam

        self.user = self._create_user("ada", str(self._bash_without_profile()))
        self.other_user = self._create_user("bob")
        self.csh_user = self._create_user("cy", "tcsh", {".cshrc": 'echo "Scratch | 93% full"\n'})

        alpha = self.add_server("alpha")
        beta = self.add_server("beta", cluster="beta")
        self.add_server("single", "MaxSessions 1")
        self.add_server("nosftp", sftp=False)
        self.add_server(
            "mfa",
            "KbdInteractiveAuthentication yes",
            "AuthenticationMethods publickey,keyboard-interactive",
            pam=self.code_pam,
        )
        for name, server in self.servers.items():
            self.add_alias(name, server)
        self.add_alias("noisy", alpha, user=self.csh_user)
        self.add_alias("badkey", alpha, key=self.wrong_key)
        self.add_alias("behind", beta, "ProxyJump mfa")

    # Users

    def add_user(self, shell: str = "bash", files: Mapping[str, str] | None = None) -> User:
        """One more user who can log in and submit jobs. `files` maps paths in their home to text."""
        user = self._create_user(f"user{next(self._numbers)}", shell, files)
        self._add_to_account(user)
        return user

    def renew_user(self) -> None:
        """Make `user` a new one with no jobs, also in the SSH hosts, if a job may have been submitted."""
        if self._keeps_user or self._controller_log_sizes() == self._logged:
            return
        before, self.user = self.user, self._create_user(f"ada{next(self._numbers)}", self.user.shell)
        self._add_to_account(self.user)
        self._ssh.replace_user(before.name, self.user.name)
        self._logged = self._controller_log_sizes()

    @contextlib.contextmanager
    def same_user(self) -> Iterator[None]:
        """Put off `renew_user` until the block ends."""
        self._keeps_user = True
        try:
            yield
        finally:
            self._keeps_user = False
            self.renew_user()

    def _controller_log_sizes(self) -> list[int]:
        # Each submit is logged, and this is cheaper than asking squeue and sacct.
        return [self._site.log(f"slurmctld-{name}").stat().st_size for name in self.clusters]

    def folder(self, name: str, user: User | None = None) -> Path:
        """A fresh folder of the user's whose last name is exactly `name`."""
        user = user or self.user
        path = user.home / f"work{next(self._numbers)}" / name
        path.mkdir(parents=True)
        return user.own(path)

    def _bash_without_profile(self) -> Path:
        """/etc/profile sets up Environment Modules, which costs more than all the rest of a login."""
        return write_file(
            self._site.directory("bin") / "bash", '#!/bin/sh\nexec /bin/bash --noprofile "$@"\n', 0o755
        )

    def _create_user(self, stem: str, shell: str = "bash", files: Mapping[str, str] | None = None) -> User:
        user = create_user(self._site, stem, shell, files)
        self._codes.enrol(user.name)
        return user

    def _add_to_account(self, *users: User) -> None:
        self._sacctmgr("add", "user", ",".join(user.name for user in users), f"account={ACCOUNT}")

    def _sacctmgr(self, *argv: str) -> None:
        self.clusters["alpha"].admin("sacctmgr", "--immediate", *argv)

    # SSH

    def add_server(
        self, name: str, *lines: str, cluster: str = "alpha", sftp: bool = True, pam: str | None = None
    ) -> SshServer:
        """Start one more sshd. `lines` of sshd_config beat the defaults; `pam` is its PAM file's text."""
        if name in self.servers:
            raise ValueError(f"The sandbox already has a server named {name}.")
        server = start_server(
            self._site,
            name,
            lines,
            host_key=self.host_key,
            authorized_keys=self.key.with_suffix(".pub"),
            environment={**self.clusters[cluster].variables, **LOGIN_VARIABLES.get(cluster, {})},
            sftp=sftp,
            pam=pam,
        )
        self._ssh.trust(server.port)
        self.servers[name] = server
        return server

    def add_alias(
        self,
        alias: str,
        server_or_port: SshServer | Link | int,
        *lines: str,
        user: User | str | None = None,
        key: Path | None = None,
    ) -> None:
        """Add a Host block to `ssh_config`, replacing one of that name. `lines` beat the defaults."""
        port = server_or_port if isinstance(server_or_port, int) else server_or_port.port
        login = user if isinstance(user, str) else (user or self.user).name
        self._ssh.add_host(alias, port, login, key or self.key, lines)

    def next_code(self, user: User | None = None) -> str:
        """An unused one-time code for servers with `code_pam`. Using one voids those given before it."""
        return self._codes.next((user or self.user).name)

    def link(self, server: SshServer | str, rtt_ms: float = 0) -> Link:
        """A relay to the server, whose port is in `known_hosts`. It closes with the sandbox at the latest."""
        target = self.servers[server] if isinstance(server, str) else server
        link = self._exits.enter_context(Link(self._site.ports.take(), target.port, rtt_ms))
        self._ssh.trust(link.port)
        self._links.append(link)
        return link

    def drop_frozen_links(self) -> None:
        for link in self._links:
            link.drop_if_frozen()

    # Outages, for a sandbox that no other test shares

    def controller_frozen(self, cluster: str) -> contextlib.AbstractContextManager[None]:
        return self._frozen(f"slurmctld-{cluster}")

    def accounting_frozen(self) -> contextlib.AbstractContextManager[None]:
        return self._frozen("slurmdbd")

    @contextlib.contextmanager
    def _frozen(self, daemon: str) -> Iterator[None]:
        """It takes connections and answers none."""
        pid = self._site.pids[daemon]
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    @contextlib.contextmanager
    def accounting_down(self) -> Iterator[None]:
        pid = self._site.pids["slurmdbd"]
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{pid}").exists(), what="slurmdbd to end")
        try:
            yield
        finally:
            self._accounting.start_slurmdbd()

    # Slurm, without SSH

    def environment(self, cluster: str, user: User | None = None) -> dict[str, str]:
        """The whole environment of a user on one of the cluster's login nodes."""
        user = user or self.user
        return {
            **BASE_ENVIRONMENT,
            "HOME": str(user.home),
            "USER": user.name,
            "LOGNAME": user.name,
            "SHELL": user.shell,
            **self.clusters[cluster].variables,
        }

    def run(
        self,
        cluster: str,
        *argv: str | Path,
        user: User | None = None,
        cwd: str | Path | None = None,
        input: str | None = None,
        check: bool = True,
    ) -> str:
        """Run a command as the user, by default in their home, and return its stdout unchanged."""
        user = user or self.user
        return output(
            *argv,
            check=check,
            input=input,
            cwd=cwd or user.home,
            env=self.environment(cluster, user),
            user=user.uid,
            group=user.gid,
            extra_groups=[],
            umask=0o022,
        )

    def sbatch(
        self,
        cluster: str,
        script_text: str,
        *options: str,
        cwd: str | Path | None = None,
        user: User | None = None,
    ) -> str:
        """Submit a script and return the job's id. A script without a `#!` line runs in bash."""
        script = script_text if script_text.startswith("#!") else f"#!/bin/bash\n{script_text}\n"
        answer = self.run(cluster, "sbatch", "--parsable", *options, input=script, cwd=cwd, user=user)
        return answer.strip().partition(";")[0]

    def state(self, cluster: str, job_id: str) -> str:
        """Slurm's name for the state of a job or of an array task (`12_3`), or "" if it has none."""
        return self.clusters[cluster].queued_state(job_id) or self.clusters[cluster].accounted_state(job_id)

    def wait_for(self, cluster: str, job_id: str, *states: str, timeout: float = 30) -> str:
        """Wait until the job is in one of the states, and return that state."""
        return _wait_for_state(lambda: self.state(cluster, job_id), f"{job_id} on {cluster}", states, timeout)

    def start_requeued(self, cluster: str, job_id: str) -> None:
        """Slurm would wait two minutes, and fails a job that starts in the second of its requeue."""
        self.wait_for(cluster, job_id, "PENDING")
        self.clusters[cluster].admin("scontrol", "update", f"job={job_id}", "StartTime=now+2")

    def wait_accounted(self, cluster: str, job_id: str, *states: str, timeout: float = 30) -> str:
        """Like `wait_for`, but asks sacct alone, which trails the controller."""
        read = self.clusters[cluster].accounted_state
        return _wait_for_state(lambda: read(job_id), f"{job_id} in sacct on {cluster}", states, timeout)

    def wait_forgotten(self, cluster: str, job_id: str) -> None:
        """Wait until the job has left squeue and scontrol."""
        wait_until(
            lambda: not self.clusters[cluster].queued_state(job_id),
            timeout=2 * self.min_job_age + 40,
            what=f"{cluster} to forget job {job_id}",
        )

    def align_ids(self) -> str:
        """Give the next job on both clusters the same id, and return it. No array may be pending."""
        used = {cluster: cluster.use_up_id() for cluster in self.clusters.values()}
        while len(set(used.values())) > 1:
            behind = min(used, key=used.__getitem__)
            used[behind] = behind.use_up_id()
        return str(max(used.values()) + 1)

    def cancel_all(self) -> None:
        """Cancel every user's live jobs, and wait until they have ended."""

        for name in self.clusters:
            self._site.check_running(f"slurmctld-{name}")

        def none_left() -> bool:
            live = {cluster: jobs for cluster in self.clusters.values() if (jobs := cluster.live_jobs())}
            for cluster, jobs in live.items():
                # A job may end by itself in the meantime.
                cluster.admin("scancel", "--quiet", *jobs, check=False)
            return not live

        wait_until(none_left, timeout=60, what="all jobs to end")


def _wait_for_state(read: Callable[[], str], job: str, states: tuple[str, ...], timeout: float) -> str:
    try:
        return wait_until(lambda: state if (state := read()) in states else None, timeout)
    except TimeoutError:
        wanted = " or ".join(states)
        raise TimeoutError(f"job {job} is {read() or 'unknown'}, not {wanted}, after {timeout:g} s") from None


def _in_parallel(*actions: Callable[[], None]) -> None:
    # Leaving the block waits for all of them, so none is still at work when the clean-up begins.
    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(action) for action in actions]:
            future.result()
