"""."""

from slurmtui.remote.host import Host


class ProcessUsage:
    _host: Host
