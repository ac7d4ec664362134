"""Open the app on a sandbox with sample jobs."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import tomli_w

from tests.sandbox import Sandbox, SandboxError, slurm_version
from tests.sandbox.samples import submit_samples


def write_config(sandbox: Sandbox) -> Path:
    downloads = sandbox.root / "downloads"
    downloads.mkdir()
    clusters = {name: {"host": name, "ssh_config": str(sandbox.ssh_config)} for name in sandbox.clusters}
    path = sandbox.root / "config.toml"
    path.write_text(tomli_w.dumps({"download_dir": str(downloads), "clusters": clusters}))
    return path


def run_app(sandbox: Sandbox, config: Path) -> int:
    # Every sandbox numbers its jobs from 1, so the app must not remember those of another.
    folders = {f"XDG_{kind.upper()}_HOME": str(sandbox.root / kind) for kind in ("state", "cache", "data")}
    argv = [sys.executable, "-m", "slurmtui", "--config", str(config)]
    with subprocess.Popen(argv, env={**os.environ, **folders}) as app:
        try:
            return app.wait()
        finally:
            # Asked rather than killed, so that it restores the terminal.
            app.terminate()


def serve(sandbox: Sandbox, config: Path) -> int:
    print(config, flush=True)
    print(
        f"  app:  {shlex.quote(sys.executable)} -m slurmtui --config {config}\n"
        f"  ssh:  ssh -F {sandbox.ssh_config} alpha squeue\n"
        "Ctrl-C removes the sandbox.",
        file=sys.stderr,
    )
    while True:
        signal.pause()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.sandbox", description=__doc__)
    parser.add_argument("--serve", action="store_true", help="print the config's path and wait instead")
    action = serve if parser.parse_args().serve else run_app
    # The janitor would clean up anyway, but this way it has finished when the prompt returns.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    print("Starting two Slurm clusters with sample jobs...", file=sys.stderr)
    try:
        with Sandbox() as sandbox:
            print(f"They run Slurm {slurm_version()}.", file=sys.stderr)
            submit_samples(sandbox)
            return action(sandbox, write_config(sandbox))
    except (SandboxError, TimeoutError) as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
