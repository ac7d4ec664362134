"""A researcher's whole day in a real terminal, from no config on."""

import random
from pathlib import Path

import pytest

from tests.sandbox import wait_until
from tests.support.laptop import PROGRAM
from tests.support.terminal import Terminal

TRAIN = r"""#!/bin/bash
#SBATCH --job-name=train-{tag} --time=30
echo 'WARNING 14 images are unreadable'
for epoch in $(seq 200); do
  printf '\repoch %d: 50%%\repoch %d: loss=0.%d\n' $epoch $epoch $((999 - epoch))
done
until [ -e {folder}/go ]; do sleep 0.2; done
echo 'training is over'
"""
SWEEP = """name = "sweep-{tag}"
workdir = "{folder}"
command = '''
echo {{seed}} >> ran
[ -e mended ] || case {{seed}} in 7|23|41) echo 'ValueError: the loss is NaN' >&2; exit 1;; esac
'''
sweep.parameters.seed = {seeds}
"""
WEIGHTS = random.Random(3).randbytes(1 << 20) * 60


class Day:
    def __init__(self, sandbox, laptop, link, terminal, tag):
        self.sandbox, self.laptop, self.link, self.terminal = sandbox, laptop, link, terminal
        self.press, self.see = terminal.press, terminal.see
        self.folder = sandbox.folder("my project")
        self.tag = tag

    def enter(self, text):
        self.terminal.type(text)
        self.press("Enter")

    def back_to_the_grid(self):
        self.press("Tab")
        self.see("s Submit")

    def find(self, name):
        self.press("1", "/", "C-u")
        self.enter(f"{name}-{self.tag}")
        self.terminal.see_match(rf"▌.* {name}-{self.tag}")

    def submit(self, name, text, *left_in_the_form):
        self.press("s")
        self.see("Submit a job", *left_in_the_form)
        self.press("C-u")
        self.enter(str(self.laptop.file(name, text)))

    def add_two_clusters(self):
        self.see("Welcome")
        self.enter("mfa")
        self.see("One-time password")
        self.enter(self.sandbox.next_code())
        self.see("Enter Save")
        self.enter("work")
        self.see("● work")
        self.press("A")
        self.enter("faraway")
        self.see("Enter Save")
        self.enter("far")
        self.see("● work", "● far")

    def train_and_read_the_log(self):
        self.submit("train.sh", TRAIN.format(tag=self.tag, folder=f"'{self.folder}'"))
        self.see("Submitted work:", "epoch 200: loss=0.799")
        assert "50%" not in self.terminal.screen
        self.press("l", "/")
        self.enter("unreadable")
        self.see("WARNING 14 images")
        self.press("G")
        (self.folder / "go").touch()
        self.see("training is over")
        self.back_to_the_grid()

    def sweep_and_rerun_what_failed(self):
        sweep = SWEEP.format(tag=self.tag, folder=self.folder, seeds=list(range(50)))
        self.submit("sweep.toml", sweep, "/train.sh")
        self.see("×50")
        self.terminal.see_match(r"▌.*×50 .*3 failed, 47 d", timeout=120)
        self.press("i")
        self.terminal.see_match(r"(?s)Tasks: .*ValueError: the loss is NaN.*Submitted")
        (self.folder / "ran").unlink()
        (self.folder / "mended").touch()
        self.back_to_the_grid()
        self.press("R")
        self.see("Only the 3 failed tasks")
        self.press("y")
        self.terminal.see_match(r"▌.*×50 .*50 done, 3 rerun", timeout=60)
        assert sorted(map(int, (self.folder / "ran").read_text().split())) == [7, 23, 41]

    def learn_why_a_job_never_starts(self):
        failed = self.sandbox.sbatch("alpha", "false")
        self.sandbox.sbatch("alpha", "true", f"--dependency=afterok:{failed}", f"-Jeval-{self.tag}")
        self.find("eval")
        self.see("will never start")
        self.press("i")
        self.see(f"Waits for job {failed} to succeed")
        self.back_to_the_grid()

    def read_yesterdays_log(self):
        self.find("old")
        self.press("l")
        self.see("the answer was 42")
        self.back_to_the_grid()

    def pull_over_a_cut_connection(self):
        self.press("f")
        self.see("results/")
        self.press("d", "3")
        wait_until(lambda: any(path.stat().st_size > 2 << 20 for path in Path.home().rglob("*.part")))
        self.link.refuse()
        self.link.drop()
        self.see("Offline")
        self.link.refuse(False)
        self.see("✓ Done", "of it resumed", timeout=90)
        (weights,) = Path.home().rglob("weights.pt")
        assert weights.read_bytes() == WEIGHTS
        assert weights.with_name("scores.csv").read_text() == "accuracy\n0.93\n"

    def cancel_three_of_which_one_has_finished(self):
        scripts = ["sleep 900", "sleep 900", "until [ -e stop ]; do sleep 0.1; done"]
        jobs = [
            self.sandbox.sbatch("alpha", each, f"-Jspare-{self.tag}", cwd=self.folder) for each in scripts
        ]
        self.find("spare")
        self.terminal.see_match(rf"(?s)(spare-{self.tag} +● Running.*){{3}}")
        self.press("g", "Space", "Space", "Space", "c")
        self.see("Cancel 3 jobs?")
        (self.folder / "stop").touch()
        self.sandbox.wait_for("alpha", jobs[2], "COMPLETED")
        self.press("y")
        self.see("2 cancelled, 1 had already finished")
        for job in jobs[:2]:
            self.sandbox.wait_for("alpha", job, "CANCELLED")


@pytest.mark.long
@pytest.mark.timeout(420)
@pytest.mark.parametrize("size", [(80, 24), (140, 40)], ids=["80x24", "140x40"])
def test_a_whole_day(sandbox, newcomer, size):
    logins = sandbox.servers["mfa"].logins()
    # Accounting still has the jobs of other tests.
    tag = size[0]
    folder = sandbox.folder("yesterday")
    sandbox.run("beta", "mkdir", "results", "slurm-logs", cwd=folder)
    (folder / "results/weights.pt").write_bytes(WEIGHTS)
    (folder / "results/scores.csv").write_text("accuracy\n0.93\n")
    old = sandbox.sbatch(
        "beta", "echo the answer was 42", f"-Jold-{tag}", "-oslurm-logs/%x-%j.out", cwd=folder
    )
    sandbox.wait_forgotten("beta", old)
    with sandbox.link("beta", rtt_ms=200) as link:
        sandbox.add_alias("faraway", link)
        with Terminal(PROGRAM, size, cwd=newcomer.folder) as terminal:
            day = Day(sandbox, newcomer, link, terminal, tag)
            day.add_two_clusters()
            day.train_and_read_the_log()
            day.sweep_and_rerun_what_failed()
            day.learn_why_a_job_never_starts()
            day.read_yesterdays_log()
            day.pull_over_a_cut_connection()
            day.cancel_three_of_which_one_has_finished()
            terminal.press("q")
            terminal.see("exit=0")
            assert terminal.is_restored
    assert sandbox.servers["mfa"].logins() == logins + 1
