"""The names of the claims that keep two slurmtuis from doing one piece of a run's work."""

from slurmtui.model.run import Part


def submit_lock(submit: str) -> str:
    """Held while its parts are sent, or looked for after an interruption."""
    return f"submit {submit}"


def pull_lock(part: Part) -> str:
    """Held by whoever pulls the results that one submit has on one cluster."""
    return f"pull {part.submit} {part.identity} {part.workdir}"


def folder_lock(run: str) -> str:
    """Held while its folder is cleaned up, or a rerun in it is recorded."""
    return f"folder {run}"
