"""A job with a working directory to browse."""

import os
import time


def start_job(sandbox, files, script="until [ -e go ]; do sleep 0.2; done", cluster="alpha"):
    """Returns its id and its folder, whose `files` are older than the job."""
    folder = sandbox.folder("it's a [run]")
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    for path in folder.rglob("*"):
        os.chown(path, sandbox.user.uid, sandbox.user.gid)
        os.utime(path, (time.time() - 9000,) * 2)
    job = sandbox.sbatch(cluster, script, "-o", "/dev/null", cwd=folder)
    sandbox.wait_for(cluster, job, "RUNNING")
    return job, folder


async def browse(user, ref):
    await user.go_to(ref)
    await user.press("f")
    await user.see("item")


def names(user):
    return [entry.name for entry in user.app.files.listing.rows]


async def point_at(user, name):
    await user.until(lambda: name in names(user), name)
    await user.press("g", *"j" * names(user).index(name))


async def answer(user, key, heading, text):
    await user.press(key)
    await user.see(heading)
    await user.press("ctrl+u")
    await user.type(text)
    await user.press("enter")
