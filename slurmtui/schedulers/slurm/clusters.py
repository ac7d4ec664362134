"""Keeps a new job on the cluster that our queries reach, where `--clusters` could send it to another.

On any other cluster its id would be taken for that of an unrelated job here.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from slurmtui.errors import WrongOption


class Pin(NamedTuple):
    options: tuple[str, ...] = ()
    """To go after all others."""
    notices: tuple[str, ...] = ()


def names_several(clusters: str) -> bool:
    return "," in clusters or clusters.lower() == "all"


def chosen_by(variables: Mapping[str, str]) -> str | None:
    """The one cluster to which the environment sends every command, if it does."""
    named = variables.get("SLURM_CLUSTERS", "")
    return None if names_several(named) else named or None


def entry_for(cluster: str) -> str:
    return f'an entry in the config with setup = "export SLURM_CLUSTERS={cluster}"'


async def pin(entry: str, reached: Callable[[], Awaitable[str]], *sources: tuple[str, str | None]) -> Pin:
    """Each source is a name and the list of clusters that it gives, the one that wins first.

    Raises WrongOption if the list leaves out the cluster that `entry` of the config reaches.
    """
    source, wanted = next((each for each in sources if each[1]), ("", None))
    if not wanted:
        return Pin()
    own = await reached()
    names = {name.strip().lower() for name in wanted.split(",")}
    if not names & {own.lower(), "all"}:
        raise WrongOption(
            f"{source} asks for {wanted}, but {entry} reaches only the Slurm cluster {own}",
            "slurmtui could neither follow nor cancel the job there.",
            f"Leave it out, or submit to {entry_for(wanted.partition(',')[0])}.",
        )
    notice = f"{source} asks for {wanted}; the job goes to {own}, which is the cluster that {entry} reaches"
    return Pin((f"--clusters={own}",), (notice,)) if names != {own.lower()} else Pin()
