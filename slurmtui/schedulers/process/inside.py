"""."""

from slurmtui.remote.host import Host


class ProcessInside:
    _host: Host
