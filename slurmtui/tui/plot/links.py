"""."""

from textual.dom import DOMNode

from slurmtui.tui.jobs.pane import Subject


def offer_links(owner: DOMNode, subject: Subject) -> None:
    pass
