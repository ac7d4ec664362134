"""The machines that a new cluster could be on, given what the person has typed."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct

from slurmtui.config.hosts import read_ssh_hosts
from slurmtui.config.schema import Config
from slurmtui.services.local import LOCAL_CLUSTER, THIS_MACHINE


class HostOffer(Struct, frozen=True):
    host: str | None
    """None for this machine."""
    hostname: str = ""
    remark: str = ""

    @property
    def label(self) -> str:
        return self.host or THIS_MACHINE


async def known_offers(config: Config) -> list[HostOffer]:
    added = {cluster.host: f"added as {name}" for name, cluster in config.clusters.items()}
    hosts = await asyncio.to_thread(read_ssh_hosts)
    return [
        *(HostOffer(host.alias, host.hostname, added.get(host.alias, "")) for host in hosts),
        HostOffer(None, remark=added.get(None, "no SSH")),
    ]


def matching_offers(known: Sequence[HostOffer], typed: str) -> list[HostOffer]:
    """The best match first, and last the text itself as an address."""
    typed = typed.strip().removeprefix("ssh ").strip()
    if not typed:
        return list(known)
    wanted = typed.lower()

    def name(offer: HostOffer) -> str:
        return (offer.host or LOCAL_CLUSTER).lower()

    found = [offer for offer in known if wanted in f"{name(offer)} {offer.label} {offer.hostname}".lower()]
    found.sort(key=lambda offer: (name(offer) != wanted, not name(offer).startswith(wanted)))
    return (
        found
        if any(offer.host == typed for offer in found)
        else [*found, HostOffer(typed, remark="as typed")]
    )
