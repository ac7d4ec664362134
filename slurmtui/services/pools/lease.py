"""Files on the cluster that keep a copy of the pool on another machine from running, or draining again."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress

from slurmtui.base.units import format_age
from slurmtui.errors import ActionFailed, SlurmtuiError
from slurmtui.remote.command import Command, script
from slurmtui.services.cluster import Cluster

_HELD = 96
# One line: the format's version, its end by the cluster's own clock, and its holder.
_FILE = "file=${XDG_STATE_HOME:-$HOME/.local/state}/slurmtui/pools/$1.lease\n"
_RENEW = f"""{_FILE}
umask 077
mkdir -p "${{file%/*}}" && now=$(date +%s) && echo "1 $((now + $3)) $2" >"$file.$$" || exit
trap 'rm -f "$file.$$"' EXIT
# A link is made for only one of two that start together.
ln "$file.$$" "$file" 2>/dev/null && exit
read -r _ end holder <"$file"
if [ "$end" -gt "$now" ] 2>/dev/null && [ "$holder" != "$2" ] && [ "$holder" != "$4" ]; then
  printf '%s\\0' "$holder" "$((end - now))" "$file"
  exit {_HELD}
fi
mv -f "$file.$$" "$file"
"""
_RELEASE = f"""{_FILE}
read -r _ _ holder <"$file" && [ "$holder" = "$2" ] && rm -f "$file"
"""
# A symlink for each run of a worker that has been drained, which points to the holder that did it.
_DRAINED = f"{_FILE}folder=${{file%.lease}}.drained-1\n"
_CLAIM_DRAIN = f"""{_DRAINED}
umask 077
mkdir -p "$folder" && cd "$folder" || exit
for run in *@*; do case " $4 " in *" $run "*) ;; *) rm -f -- "$run" ;; esac; done
[ -L "$3" ] || ln -s -- "$2" "$3" || exit
[ "$(readlink -- "$3")" = "$2" ] || exit {_HELD}
"""
_RELEASE_DRAIN = f'{_DRAINED}rm -f "$folder/$2"'


class RunsElsewhere(ActionFailed):
    """Another process holds the pool's lease."""


class Lease:
    """The lock on the cluster that lets only one process run a pool."""

    def __init__(self, cluster: Cluster, name: str, seconds: float) -> None:
        self._cluster = cluster
        self._name = name
        self._seconds = int(seconds)
        self._machine = os.uname().nodename
        self._holder = f"{os.getpid()}@{self._machine}"

    async def renew(self, instead_of: str = "") -> bool:
        """Takes or extends the lease, and returns whether it could be written. Raises RunsElsewhere."""
        argv = script("renew-pool-lease", _RENEW, self._name, self._holder, self._seconds, instead_of)
        result = await self._cluster.writable_host.run(Command(argv))
        if result.status != _HELD:
            return result.status == 0
        holder, seconds, file = result.output.split("\0")[-4:-1]
        process, _, machine = holder.partition("@")
        if machine == self._machine and not instead_of and not _is_alive(process):
            return await self.renew(holder)
        raise RunsElsewhere(
            f"The pool {self._name} is already running on {machine}, as process {process}",
            hint=f"Stop that one first, or give this pool another name. If it is gone, wait "
            f"{format_age(int(seconds) + 59)} or remove {file} on {self._cluster.name}.",
        )

    async def claim_drain(self, run: str, live: Sequence[str]) -> bool:
        """Claims the draining of a worker's run, and drops the claims of runs that are not `live`.

        Returns False if an earlier start of the pool has already drained it.
        """
        argv = script("claim-drain", _CLAIM_DRAIN, self._name, self._holder, run, " ".join(live))
        return (await self._cluster.writable_host.run(Command(argv))).status != _HELD

    async def release_drain(self, run: str) -> None:
        await self._cluster.writable_host.run(
            Command(script("release-drain", _RELEASE_DRAIN, self._name, run))
        )

    async def release(self) -> None:
        if self._cluster.host.connected:
            with suppress(SlurmtuiError, TimeoutError):
                command = Command(script("end-pool-lease", _RELEASE, self._name, self._holder))
                await asyncio.wait_for(self._cluster.writable_host.run(command), 3)


def _is_alive(process: str) -> bool:
    try:
        os.kill(int(process), 0)
    except (ProcessLookupError, ValueError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
