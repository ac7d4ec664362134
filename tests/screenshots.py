"""Draws screenshots/ from the app, running on the sandbox's sample jobs."""

import asyncio
import re
from pathlib import Path

from tests.sandbox import Sandbox
from tests.sandbox.samples import submit_samples
from tests.support.laptop import Laptop

FOLDER = Path(__file__).parents[1] / "screenshots"


def save(user, name):
    svg = user.app.export_screenshot(title="slurmtui")
    # The fonts would be fetched from the web, and some viewers drop leading spaces.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code", "DejaVu Sans Mono, Menlo, Consolas").replace(
        "<svg ", '<svg xml:space="preserve" ', 1
    )
    (FOLDER / f"{name}.svg").write_text(svg)


async def draw(laptop, samples):
    train = samples["finetune-vit"]
    async with laptop.app((120, 34)) as user:
        await user.see("● alpha", "● beta")
        await user.go_to(f"{train.cluster}:{train.job_id}")
        await user.see("epoch 10", "following")
        save(user, "jobs")
    async with laptop.app((80, 24)) as user:
        await user.see("● alpha", "● beta")
        await user.go_to(f"{train.cluster}:{train.job_id}")
        await user.press("f")
        await user.see("checkpoints/")
        save(user, "files")


if __name__ == "__main__":
    with Sandbox() as sandbox:
        laptop = Laptop(sandbox.root, sandbox.ssh_config).configure("alpha", "beta")
        asyncio.run(draw(laptop, submit_samples(sandbox)))
