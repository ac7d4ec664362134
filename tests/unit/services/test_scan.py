"""Listing many sources at once gives what listing each of them does."""

import pytest

from slurmtui.model.transfer import TransferReport
from slurmtui.remote.files.local import LocalFiles
from slurmtui.services.local import THIS_MACHINE
from slurmtui.services.transfers.scan import scan


class CountedWalks(LocalFiles):
    walks = 0

    async def walk(self, folder):
        self.walks += 1
        return await super().walk(folder)


@pytest.mark.parametrize(("named", "walks"), [(20, 1), (19, 1), (10, 10)])
async def test_a_sweeps_folders_take_one_walk(tmp_path, named, walks):
    out = tmp_path / "out"
    for number in range(20):
        (out / str(number)).mkdir(parents=True)
        if number:
            (out / f"{number}/deep").mkdir()
            (out / f"{number}/deep/model.pt").write_text("x" * number)
            (out / f"{number}/latest").symlink_to("deep")
    sources, files = [str(out / str(number)) for number in range(named)], CountedWalks(THIS_MACHINE)
    report = TransferReport(destination=tmp_path)
    together = await scan(files, sources, report)
    assert files.walks == walks and not report.problems
    singly = [entry for source in sources for entry in await scan(files, [source], report)]

    def facts(entries):
        return [(each.name, each.kind, "/" in each.name and each.size, each.link_target) for each in entries]

    assert facts(together) == facts(singly)
