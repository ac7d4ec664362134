"""What the monitor leaves behind when it is closed."""

import asyncio

from slurmtui.model.transfer import TransferRequest
from slurmtui.services.monitor import Monitor
from slurmtui.store import transfers
from slurmtui.store.cluster_store import identity_of


class SlowSubmitter:
    """A submit that never ends, and whose clean-up waits for `may_close`."""

    clusters, is_uncertain = (), False

    def __init__(self):
        self.began, self.may_close = asyncio.Event(), asyncio.Event()

    async def submit(self, planned):
        self.began.set()
        await asyncio.Event().wait()

    async def close(self):
        await self.may_close.wait()


def save_download(workspace, tmp_path):
    request = TransferRequest(
        direction="download",
        cluster="a",
        identity=identity_of(workspace.cluster("a").config),
        sources=(str(tmp_path / "result"),),
        destination=str(tmp_path / "here"),
    )
    transfers.save_transfer(workspace.state_folder / transfers.FOLDER, request).release()


async def test_a_submit_that_a_quit_interrupts_resumes_no_transfer(offline_laptop, tmp_path):
    async with offline_laptop.configure(a={"scheduler": "process"}).workspace() as workspace:
        save_download(workspace, tmp_path)
        monitor, submitter = Monitor(workspace), SlowSubmitter()
        submitting = asyncio.create_task(monitor.submit(submitter))
        await submitter.began.wait()
        before = asyncio.all_tasks()

        submitting.cancel()
        await monitor.close()
        submitter.may_close.set()
        await asyncio.wait([submitting])
        await asyncio.gather(*(asyncio.all_tasks() - before))
        assert monitor.transfers.transfers == []


async def test_a_quit_while_saved_transfers_are_claimed_starts_none(offline_laptop, tmp_path):
    async with offline_laptop.configure(a={"scheduler": "process"}).workspace() as workspace:
        save_download(workspace, tmp_path)
        monitor = Monitor(workspace)
        monitor.transfers.resume_in_background()
        await monitor.close()
        assert [transfer.task for transfer in monitor.transfers.transfers if transfer.task] == []
        assert len(list((workspace.state_folder / transfers.FOLDER).iterdir())) == 1
