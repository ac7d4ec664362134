"""Runs the daemons of a one-node Kubernetes cluster in namespaces of their own.

The janitor starts it as a script, so it imports nothing from the package. Its argument is a plan in JSON.
The only way in is one port on the machine's loopback, which is relayed to the API server.
"""

import contextlib
import ctypes
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

# Mounts, cgroups, host name, IPC, process ids and network.
NAMESPACES = 0x00020000 | 0x02000000 | 0x04000000 | 0x08000000 | 0x20000000 | 0x40000000
CGROUPS = Path("/sys/fs/cgroup")
# The kubelet would set these for the whole machine, unless they seem to have its values already.
EXPECTED_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def run(*argv: object) -> None:
    subprocess.run(list(map(str, argv)), check=True)


def hierarchies() -> dict[str, str]:
    """This process's cgroup, by controllers. Those of cgroup v2 are empty."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    return {controllers: path for _, controllers, path in (line.split(":", 2) for line in lines)}


def move_to_own_cgroups(name: str, record: Path) -> None:
    """Below the present ones, whose limits then hold for the pods too."""
    for controllers, path in hierarchies().items():
        above = CGROUPS / (controllers.removeprefix("name=") or "unified") / path.lstrip("/")
        if not above.is_dir():
            continue
        with record.open("a") as file:
            print(above / name, file=file)
        (above / name).mkdir()
        for setting in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
            (above / name / setting).write_text((above / setting).read_text())
        (above / name / "cgroup.procs").write_text(str(os.getpid()))


def mount_own_system(folder: Path) -> None:
    run("mount", "--make-rprivate", "/")
    for kind, target in (("proc", "/proc"), ("sysfs", "/sys"), ("tmpfs", CGROUPS), ("tmpfs", "/run")):
        run("mount", "--no-mtab", "--types", kind, kind, target)
    for controllers in filter(None, hierarchies()):
        (target := CGROUPS / controllers.removeprefix("name=")).mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        run("mount", "--types", "cgroup", "--options", options, "cgroup", target)
    for setting, value in EXPECTED_SETTINGS.items():
        (stand_in := Path("/run", setting.replace("/", "."))).write_text(f"{value}\n")
        run("mount", "--bind", stand_in, f"/proc/sys/{setting}")
    for fixed in ("lib", "log"):
        (folder / fixed).mkdir()
        run("mount", "--bind", folder / fixed, f"/var/{fixed}")
    run("mount", "--make-rshared", "/")


def relay(door: socket.socket, port: int) -> None:
    def pour(source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    while True:
        outside, _ = door.accept()
        try:
            inside = socket.create_connection(("127.0.0.1", port))
        except OSError:
            outside.close()
            continue
        for ends in ((outside, inside), (inside, outside)):
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=pour, args=ends, daemon=True).start()


def be_init(plan: dict, door: socket.socket) -> None:
    """As process 1, whose end is that of every process in the cluster."""
    folder = Path(plan["folder"])
    mount_own_system(folder)
    socket.sethostname(plan["node"])
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "node", "up", "type", "bridge")
    run("ip", "address", "add", plan["address"], "dev", "node")
    threading.Thread(target=relay, args=(door, plan["inner_port"]), daemon=True).start()
    for step in plan["steps"]:
        with open(f"/var/log/{Path(step['argv'][0]).name}", "a") as log:
            if step["daemon"]:
                subprocess.Popen(step["argv"], stdout=log, stderr=log)
            while not step["daemon"] and subprocess.call(step["argv"], stdout=log, stderr=log):
                time.sleep(0.3)
    (folder / "started").touch()
    while True:
        os.wait()


def main() -> None:
    plan = json.loads(Path(sys.argv[1]).read_text())
    root = Path(plan["root"])
    move_to_own_cgroups(root.name, root / "cgroups")
    # A socket stays in the network namespace in which it was made.
    door = socket.create_server(("127.0.0.1", plan["outer_port"]))
    if ctypes.CDLL(None, use_errno=True).unshare(NAMESPACES):
        sys.exit(f"No namespaces: {os.strerror(ctypes.get_errno())}")
    if os.fork():
        os.wait()
    else:
        be_init(plan, door)


if __name__ == "__main__":
    main()
