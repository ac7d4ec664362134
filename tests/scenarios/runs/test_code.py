"""What `[code]` sends and what it leaves out, and job files that must be refused at once."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import slurmtui
from slurmtui.config.job_file import load_job_file
from slurmtui.schedulers.registry import SCHEDULERS
from tests.scenarios.submit.test_form import fill

JOB = 'command = "true"\n[code]\n'
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n"


def write(folder, *names, content="x"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def git(folder, *arguments):
    who = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def code(laptop):
    laptop.configure(here={"scheduler": "process"})
    write(laptop.folder, "repo/code/job.toml", content=JOB)
    return laptop.folder / "repo/code"


def dry_run(laptop, code, **options):
    said = laptop.run("submit", code / "job.toml", "--dry-run", **options).stderr
    listed = {line[2:] for line in said.splitlines() if line.startswith("  ")}
    assert f"Would upload {len(listed)} file" in said
    return listed, said


def submitted(laptop, code):
    """The run's folder, the files and links in it, and what the command said."""
    said = laptop.run("submit", code / "job.toml", "--follow", "--", "-o", "/dev/null").stderr
    (run,) = Path.home().glob("slurmtui-runs/*")
    paths = (Path(folder, name) for folder, below, files in os.walk(run) for name in below + files)
    names = {str(path.relative_to(run)) for path in paths if path.is_symlink() or path.is_file()}
    return run, names - {".slurmtui-run"}, said


def test_what_jobs_left_in_the_project_is_not_code(laptop, code):
    laptop.run("submit", laptop.file("a.sh", "#!/bin/sh\necho hi"), "--workdir", code, "--follow")
    (log,) = code.glob("*.out")
    write(code, "slurm-7_1.out", "logs/a.sh.o12.3", "runs/a/.slurmtui-run", "runs/a/a.py", "water-12.out")
    write(code, "slurm-8.out", "slurm-9.out")
    write(code, "job.toml", content=f'{JOB}include = ["slurm-9.out"]')
    git(code, "init")
    git(code, "add", "slurm-8.out")
    listed, said = dry_run(laptop, code)
    assert listed == {"job.toml", "water-12.out", "slurm-8.out", "slurm-9.out"}
    assert f"logs or snapshots: {log.name}, logs/a.sh.o12.3, runs/a/" in said


def test_a_venv_that_the_snapshot_would_lack_is_refused(laptop, code):
    write(code, "job.toml", content=f'{JOB}[environment]\nvenv = "./.venv/"')
    assert "has no .venv/bin/activate" in laptop.run("submit", code / "job.toml", "--dry-run", code=2).stderr
    write(code, ".venv/bin/activate", content="true")
    write(code, ".gitignore", content=".venv")
    assert "[code] leaves it out" in laptop.run("submit", code / "job.toml", code=2).stderr
    assert laptop.json("jobs") == []
    (code / ".gitignore").unlink()
    assert ".venv/bin/activate" in submitted(laptop, code)[1]


def test_a_repository_sends_what_git_would(laptop, code):
    write(Path.home(), ".gitconfig", content="[core]\nexcludesFile = ~/ignored\n")
    write(Path.home(), "ignored", content="*.swp\n")
    write(code.parent, ".gitignore", content="*.pt\n")
    write(code, "kept.pt", "deleted.py", "test.pem", "../beside.py", "lib/kept.pt")
    git(code / "lib", "init")
    git(code / "lib", "add", ".")
    git(code / "lib", "commit", "-m", "first")
    git(code.parent, "init")
    git(code.parent, "add", "-f", ".")
    (code / "deleted.py").unlink()
    write(code, "new.py", "model.pt", "new.swp", "lib/new.py", "lib/.env")
    untracked = {"job.toml", "new.py", "lib/new.py"}
    listed, _ = dry_run(laptop, code)
    assert listed == submitted(laptop, code)[1] == untracked | {"kept.pt", "test.pem", "lib/kept.pt"}

    (programs := laptop.folder / "all but git").mkdir()
    for program in Path(shutil.which("sh")).parent.iterdir():
        if program.name != "git":
            (programs / program.name).symlink_to(program)
    listed, said = dry_run(laptop, code, env={"PATH": str(programs)})
    assert listed == untracked and "it is not installed" in said


def test_an_ignored_folder_keeps_the_rules_from_above(laptop, code):
    git(code.parent, "init")
    git(code.parent, "config", "core.excludesFile", "~/ignored")
    write(Path.home(), "ignored", content="private-notes.txt\n")
    write(code.parent, ".git/info/exclude", content="/code/sub/local\n")
    write(code, "wandb_key.txt", "private-notes.txt", "sub/local", "sub/code/a", "a.pt", "b.pt", "sub/run.py")
    for folder in ("code/", "**/code"):
        write(code.parent, ".gitignore", content=f"{folder}\nwandb_key.txt \n*.pt\n!b.pt\n")
        assert dry_run(laptop, code)[0] == {"job.toml", "b.pt", "sub/run.py"}
    for everything in ("code/*", "code/**", "*"):
        write(code.parent, ".gitignore", content=everything)
        assert "`include`" in laptop.run("submit", code / "job.toml", "--dry-run", code=2).stderr
    write(code, "job.toml", content=JOB + 'include = ["b.pt"]')
    assert dry_run(laptop, code)[0] == {"b.pt"}


def test_git_is_asked_about_a_clone_in_a_plain_folder(laptop, code):
    write(Path.home(), ".config/git/ignore", content="*.swp\n")
    write(code, ".gitignore", content="outputs/\n")
    write(model := code / "model", "kept.pt", "big.pt", "a.swp", "local", "new.py", "outputs/a")
    write(model, ".gitignore", content="*.pt\n")
    git(model, "init")
    git(model, "add", "-f", "kept.pt")
    write(model, ".git/info/exclude", content="local\n")
    listed, _ = dry_run(laptop, code, env={"XDG_CONFIG_HOME": str(Path.home() / ".config")})
    assert listed == {"job.toml", ".gitignore", "model/.gitignore", "model/kept.pt", "model/new.py"}


def test_credentials_are_left_out_and_named_unless_included(laptop, code):
    secrets = (".env", ".netrc", ".ssh/id_ed25519", ".aws/credentials", "data/.env")
    write(code, *secrets, ".env.example", "wanted.env", "data/set.csv")
    write(code, "deploy", content=KEY)
    write(code, ".gitignore", content="data/\n")
    write(code, "job.toml", content=JOB + 'include = ["wanted.*", "data"]')
    write(Path.home(), ".netrc")
    (code / "settings").symlink_to(Path.home() / ".netrc")
    git(code, "init")
    git(code, "add", "settings")
    listed, before = dry_run(laptop, code)
    _, arrived, after = submitted(laptop, code)
    assert listed == arrived == {".gitignore", "job.toml", ".env.example", "wanted.env", "data/set.csv"}
    for said in (before, after):
        assert ", ".join(sorted((*secrets, "deploy", "settings"))) in said
    for include, why in (("absent", "no file matches absent"), ("../x", "not inside")):
        write(code, "job.toml", content=JOB + f'include = "{include}"')
        assert why in laptop.run("submit", code / "job.toml", code=2).stderr


@pytest.mark.long
async def test_the_form_names_what_it_left_out(laptop, code):
    write(code, ".env")
    async with laptop.app((80, 24)) as user:
        await user.see("● here")
        await user.press("s")
        await user.see("Submit a job")
        await fill(user, "what", str(code / "job.toml"))
        await user.press("enter")
        await user.see("Submitted here:", "Left out of the code", ".env")


def test_the_api_names_what_it_left_out(laptop, code, caplog):
    write(code, ".env")
    with slurmtui.Client(config=laptop.config) as client:
        client.submit(code / "job.toml").wait()
    assert "look like credentials: .env" in caplog.text


def test_links_change_neither_the_count_nor_the_permissions(laptop, code):
    write(laptop.folder, "dataset/1", "dataset/2", "closed/notes")
    write(code, "private/deep/a", "open/b")
    links = {"data": laptop.folder / "dataset", "dangling": "/not/there", "notes": "../../closed/notes"}
    for name, target in (links | {"alias": "open", "open/up": "../private", "later": "out/last"}).items():
        (code / name).symlink_to(target)
    for folder in (code, code / "private", laptop.folder / "closed"):
        folder.chmod(0o700)
    listed, _ = dry_run(laptop, code)
    run, arrived, said = submitted(laptop, code)
    assert listed == arrived == {"job.toml", "private/deep/a", "open/b", "notes", "alias", "open/up", "later"}
    assert f"dangling -> /not/there, data -> {links['data']}" in said
    modes = [(run / name).stat().st_mode & 0o777 for name in ("", "private", "private/deep", "open", "notes")]
    assert modes == [0o700, 0o700, 0o755, 0o755, 0o600]
    write(code, "job.toml", content=JOB + 'include = ["data"]')
    assert dry_run(laptop, code)[0] == listed | {"data/1", "data/2"}


@pytest.mark.parametrize("pattern", ["configs/**/*.yaml", "configs/*/*.yaml", "**/v2/**/a.yaml"])
def test_a_sweep_finds_each_file_once(code, pattern):
    write(code, "configs/v2/a.yaml")
    for name, target in {"current": ".", "again": ".", "latest": "v2", "v2/up": ".."}.items():
        (code / "configs" / name).symlink_to(target)
    write(code, "job.toml", content=f'command = "cat {{c}}"\nsweep.parameters.c.files = "{pattern}"')
    assert load_job_file(code / "job.toml", SCHEDULERS).input_files == ("configs/v2/a.yaml",)


def test_a_key_of_many_dots_is_refused(laptop, code):
    dots = ".".join("a" * 50_000)
    for text in (
        f"{dots} = 1",
        f"[{dots}]",
        '"a".' * 25_000 + "a = 1",
        "a = " + "{a.a.a = " * 20 + "1" + "}" * 20,
    ):
        write(code, "job.toml", content=text)
        with pytest.raises(slurmtui.UsageError, match="more than 32 levels"):
            load_job_file(code / "job.toml", SCHEDULERS)
    write(code, "job.toml", content=f"# {dots}\ncommand = '''echo '\n{dots}'''\nworkdir = \"\\\"{dots}\"")
    assert dots in load_job_file(code / "job.toml", SCHEDULERS).command
    laptop.config.write_text(f"{dots} = 1")
    assert "more than 32 levels" in laptop.run("jobs", code=2).stderr


@pytest.mark.parametrize(
    ("array", "limit"),
    [("0-999999999", "1,000,000"), ("0-" + "9" * 30, "1,000,000"), ("0-200000", "100,001")],
)
def test_a_huge_array_is_refused_before_any_folder_is_made(sandbox, laptop, array, limit):
    folder, script = sandbox.folder("run"), laptop.file("job.sh", "#!/bin/sh\ntrue\n")
    options = ("--workdir", folder, "--", f"--array={array}", "-o", "logs/%a/o")
    assert limit in laptop.run("submit", "-c", "alpha", script, *options, code=2).stderr
    assert not any(folder.iterdir())
