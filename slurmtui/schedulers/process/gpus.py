"""Which GPUs of a plain machine its jobs may get. `slots.sh` hands them out."""

import re
from collections.abc import Sequence

from msgspec import Struct

from slurmtui.errors import UsageError
from slurmtui.remote.command import Command, script

LIST = Command(
    script(
        "list-gpus",
        """
echo "$CUDA_VISIBLE_DEVICES"
command -v nvidia-smi >/dev/null || exit 0
nvidia-smi --query-gpu=index --format=csv,noheader || echo failed
""",
    )
)


class Gpus(Struct, frozen=True):
    """The GPUs that jobs may get, best first."""

    ids: tuple[int, ...] = ()
    has_nvidia_smi: bool = False
    """Whether nvidia-smi works, and so can tell what other people use."""
    failure: str = ""
    """What nvidia-smi said, if it is installed and did not work."""


def parse(output: str, gpu_ids: Sequence[int] | None, cluster: str) -> Gpus:
    """Returns the GPUs for the output of `LIST` and the config's `gpu_ids`."""
    visible, *lines = [line.strip() for line in output.split("\n")]
    failed = "failed" in lines
    listed = [] if failed else [int(line) for line in lines if re.fullmatch("[0-9]{1,4}", line)]
    if listed and (missing := [gpu for gpu in gpu_ids or () if gpu not in listed]):
        raise UsageError(
            f"{cluster} has no GPU {missing[0]}",
            hint=f"Its nvidia-smi lists {', '.join(map(str, listed))}. Correct gpu_ids in the config.",
        )
    if not gpu_ids and re.fullmatch("[0-9]{1,4}(,[0-9]{1,4})*", visible):
        # Labs divide a machine by setting this in each member's profile.
        gpu_ids = tuple(gpu for gpu in map(int, visible.split(",")) if gpu in listed)
    return Gpus(tuple(dict.fromkeys(gpu_ids or listed)), bool(listed), lines[0] if failed else "")
