"""Which local files `[code]` takes: those that git would, less those that look like credentials."""

import fnmatch
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

_TIMEOUT = 120
# Set inside a hook, they would point every command at that hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# pathspec also matches all that is below a match. These end each path and pattern, so that it does not.
_END_OF_FOLDER, _END_OF_FILE, _END_OF_EITHER = "\x01d", "\x01f", "\x01?"

_Rules = list[tuple[Path, GitIgnoreSpec]]

_CREDENTIAL_NAMES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", "_netrc", ".pgpass", ".my.cnf", ".htpasswd"),
    *(
        ".pypirc",
        ".npmrc",
        ".git-credentials",
        ".s3cfg",
        ".boto",
        ".vault-token",
        "rclone.conf",
        "kubeconfig",
    ),
    *(
        "id_rsa*",
        "id_dsa*",
        "id_ecdsa*",
        "id_ed25519*",
        "*.pem",
        "*.key",
        "*.p12",
        "*.pfx",
        "*.ppk",
        "*.keytab",
    ),
    *("credentials", "kaggle.json", "client_secret*.json", ".hf_token", ".token", ".secrets"),
    *(f"{stem}.{kind}" for stem in ("credentials", "secrets") for kind in ("json", "toml", "yaml", "yml")),
)
_CREDENTIAL_FILE = re.compile("|".join(map(fnmatch.translate, _CREDENTIAL_NAMES)), re.IGNORECASE)
_HARMLESS_ENDINGS = (".example", ".sample", ".template", ".pub")
_CREDENTIAL_FOLDER = re.compile(r"/(\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.secrets|\.config/(gcloud|gh))/")
_CREDENTIAL_ENDINGS = ("/.docker/config.json", "huggingface/token", "huggingface/stored_tokens")
_PRIVATE_KEY = re.compile(rb'(\A\s*|"private_key": *")-----BEGIN [A-Z ]*PRIVATE KEY')
_LARGEST_KEY = 16 << 10
# The default names of Slurm, of a plain machine and of Grid Engine.
_JOB_LOG = re.compile(r"(slurm-[0-9_]+|job-[0-9_]+\..+)\.out|.+\.p?[oe][1-9][0-9]*(\.[0-9]+)?")


class _GitFailed(Exception):
    pass


def git_files(root: Path, warnings: list[str]) -> Iterator[tuple[Path, bool]]:
    """Yields each file or symlink that git would take, and whether it is tracked.

    It asks git, or else reads the ignore files. What could not be found out is added to `warnings`.
    """
    top = next((folder for folder in (root, *root.parents) if os.path.exists(folder / ".git")), None)
    if top is None:
        yield from _walk(root, [], warnings)
        return
    try:
        tracked = _git(root, warnings, "ls-files", "-z", "--cached")
        others = _git(root, warnings, "ls-files", "-z", "--others", "--exclude-standard")
        is_root_ignored = not tracked and not others and _git(root, warnings, "check-ignore", ".")
        excludes = _excludes_of(root, top, warnings) if is_root_ignored else None
    except _GitFailed as error:
        warnings.append(f"git cannot list {root} ({error}), so all its files count as untracked")
        tracked, others, excludes = [], [], [_global_excludes(), top / ".git/info/exclude"]
    if excludes is not None:
        yield from _walk(root, _rules_above(root, top, excludes), warnings)
    real_root = os.path.realpath(root)
    is_linked: dict[str, bool] = {"": False}
    for name, is_tracked in (dict.fromkeys(others, False) | dict.fromkeys(tracked, True)).items():
        path, folder = root / name, os.path.dirname(name)
        if folder not in is_linked:
            is_linked[folder] = os.path.realpath(root / folder) != os.path.join(real_root, folder)
        # To git, a file is deleted once a link has taken the place of its folder.
        if is_linked[folder]:
            continue
        if path.is_symlink() or path.is_file():
            yield path, is_tracked
        elif path != root and (path / ".git").exists():
            # A submodule, or another repository inside this one.
            yield from git_files(path, warnings)


def run_git(folder: Path, arguments: Sequence[str], timeout: float) -> "subprocess.CompletedProcess[bytes]":
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    # The repository's config may name a program as its monitor, and a listing should run none.
    argv = ("git", "-c", "core.fsmonitor=", *arguments)
    return subprocess.run(
        argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
    )


def _git(folder: Path, warnings: list[str], *arguments: str) -> list[str]:
    try:
        result = run_git(folder, arguments, _TIMEOUT)
    except FileNotFoundError:
        raise _GitFailed("it is not installed") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _GitFailed(getattr(error, "strerror", "it gave no answer")) from None
    stderr_text = os.fsdecode(result.stderr).strip().partition("\n")[0]
    # These two say no with 1, and in silence.
    if result.returncode and (stderr_text or arguments[0] not in ("check-ignore", "config")):
        raise _GitFailed(stderr_text.removeprefix("fatal: "))
    # Such as a folder that it cannot read.
    if stderr_text and (warning := f"git says of {folder}: {stderr_text}") not in warnings:
        warnings.append(warning)
    return [name for name in os.fsdecode(result.stdout).split("\0") if name]


def files_under(top: Path) -> Iterator[Path]:
    """Yields all files and symlinks under a folder, except for `.git`."""
    return (path for path, _ in _walk(top, None, []))


def _walk(top: Path, rules: _Rules | None, warnings: list[str]) -> Iterator[tuple[Path, bool]]:
    """Yields the files and symlinks under `top`, and whether each is tracked.

    With `rules`, it skips what those and any `.gitignore` list, and asks git about each repository.
    """
    waiting = [(top, rules)]
    while waiting:
        folder, rules = waiting.pop()
        if rules is not None:
            if folder != top and os.path.exists(folder / ".git"):
                for path, is_tracked in git_files(folder, warnings):
                    if is_tracked or not _is_ignored_below(folder, rules, path):
                        yield path, is_tracked
                continue
            rules = [*rules, *_rules_in(folder, folder / ".gitignore")]
        for entry in list(os.scandir(folder)):
            path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or _is_ignored(rules or [], path, is_folder):
                continue
            if is_folder:
                waiting.append((path, rules))
            elif entry.is_symlink() or entry.is_file():
                yield path, False


def _rules_above(root: Path, top: Path, excludes: list[Path]) -> _Rules:
    above = [folder for folder in reversed(root.parents) if folder.is_relative_to(top)]
    return [
        *(rule for file in excludes for rule in _rules_in(top, file)),
        *(rule for folder in above for rule in _rules_in(folder, folder / ".gitignore")),
    ]


def _excludes_of(root: Path, top: Path, warnings: list[str]) -> list[Path]:
    """Returns the paths of the global excludes file and `info/exclude`, as git gives them."""
    named = _git(root, warnings, "config", "-z", "--path", "core.excludesFile")
    (own,) = _git(root, warnings, "rev-parse", "--git-path", "info/exclude")
    return [top / named[0] if named else _global_excludes(), root / own.removesuffix("\n")]


def _global_excludes() -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
    for config in (Path(os.path.expanduser("~/.gitconfig")), folder / "config"):
        with suppress(OSError):
            text = config.read_text(errors="surrogateescape")
            if named := re.findall(r'(?im)^[ \t]*excludesfile[ \t]*=[ \t]*"?([^"\n#;]+)', text):
                return Path(os.path.expanduser(named[-1].strip()))
    return folder / "ignore"


def _rules_in(folder: Path, file: Path) -> _Rules:
    if not file.is_file():
        return []
    lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    # Git passes over a line that it cannot read.
    return [(folder, GitIgnoreSpec.from_lines(map(_exact_pattern, filter(_is_a_pattern, lines))))]


def _exact_pattern(line: str) -> str:
    """Returns the pattern, rewritten for paths that end in `_END_OF_FOLDER` or `_END_OF_FILE`."""
    line = re.sub(r"(?<!\\) +$", "", line)
    end = _END_OF_FOLDER if line.endswith("/") else _END_OF_EITHER
    return re.sub(r"/\*\*$", "/**/*", line.removesuffix("/")) + end


def _is_a_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _is_ignored_below(top: Path, rules: _Rules, file: Path) -> bool:
    steps = (file, *file.parents)[: len(file.parts) - len(top.parts)]
    return any(_is_ignored(rules, step, step != file) for step in steps)


def _is_ignored(rules: _Rules, path: Path, is_folder: bool) -> bool:
    """Whether the path is ignored. The nearest ignore file with a matching rule decides."""
    end = _END_OF_FOLDER if is_folder else _END_OF_FILE
    for folder, spec in reversed(rules):
        verdict = spec.check_file(f"{path.relative_to(folder)}{end}").include
        if verdict is not None:
            return verdict
    return False


def is_named_like_a_credential(path: str) -> bool:
    path = f"/{path}"
    name = path.rpartition("/")[2]
    return bool(
        _CREDENTIAL_FOLDER.search(path)
        or path.endswith(_CREDENTIAL_ENDINGS)
        or (_CREDENTIAL_FILE.match(name) and not name.endswith(_HARMLESS_ENDINGS))
    )


def is_named_like_a_job_log(path: str) -> bool:
    return bool(_JOB_LOG.fullmatch(path.rpartition("/")[2]))


def holds_a_private_key(file: Path) -> bool:
    return file.stat().st_size <= _LARGEST_KEY and bool(_PRIVATE_KEY.search(file.read_bytes()))
