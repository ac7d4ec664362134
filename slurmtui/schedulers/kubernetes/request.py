"""What a submission's options ask of a pod. They are sbatch's, and a few for what only a pod has."""

import re
from collections.abc import Callable
from itertools import pairwise

from msgspec.structs import replace

from slurmtui.base.text import decode
from slurmtui.errors import WrongOption
from slurmtui.model.submission import Submission
from slurmtui.schedulers.kubernetes.config import (
    SECRET_FORM,
    SHARED_MEMORY_FORM,
    VOLUME_FORM,
    is_secret,
    is_shared_memory,
    is_volume,
)
from slurmtui.schedulers.sbatch.options import (
    WAITING_OPTIONS,
    array_tasks,
    directives,
    each_node,
    refuse_stray_words,
    time_limit,
)
from slurmtui.schedulers.sbatch.request import effective_request
from slurmtui.schedulers.sbatch.resources import MEMORY_OPTIONS, needs, parse_memory

_GPU_OPTIONS = ("--gpus", "--gpus-per-node", "--gpus-per-task")
_GPU_COUNT = re.compile(r"(?:[^:,]+:)?[0-9]{1,9}")
_HONOURED = frozenset(
    {"--job-name", "--time", "--array", "--cpus-per-task", "--mem", "--mem-per-cpu", "--gres", "--exclude"}
    | {"--image", "--secret", "--volume", "--shared-memory", "--retries", "--hold"}
    | {*_GPU_OPTIONS, "--cpus-per-gpu", "--mem-per-gpu"}
)


class Request:
    """Raises UsageError for an option that is wrong, or that cannot safely be left out."""

    def __init__(self, submission: Submission) -> None:
        refuse_stray_words(submission.native_options)
        if not is_script(submission):
            submission = replace(submission, script=b"")
        self._words = [*directives(decode(submission.script)), *submission.native_options]
        self._options = options = effective_request(submission).values
        if refused := [name for name in WAITING_OPTIONS if name in options and name not in _HONOURED]:
            raise WrongOption(
                f"Kubernetes has nothing like {refused[0]}",
                hint="A Job cannot wait for another, or for a time. Submit it when it should start.",
            )
        self.asked = needs({name: options[name] for name in _HONOURED & options.keys()} | {"--nodes": "1"})
        self.name = options.get("--job-name")
        self.image = options.get("--image")
        self.held = "--hold" in options
        self.exclude = each_node([options.get("--exclude", "")])
        self.time_limit = time_limit(options.get("--time", "0"))
        ranges, self.max_running = array_tasks(options.get("--array"))
        self.tasks = sorted({number for each in ranges for number in each})
        self.secrets = self._pairs("--secret", is_secret, f"NAME={SECRET_FORM}")
        self.volumes = self._pairs("--volume", is_volume, f"/path={VOLUME_FORM}")
        self.shared_memory = options.get("--shared-memory")
        retries = options.get("--retries", "0")
        for option, is_right, form in (
            ("--shared-memory", is_shared_memory(self.shared_memory or ""), SHARED_MEMORY_FORM),
            ("--retries", re.fullmatch("[0-9]{1,4}", retries), "a whole number"),
            ("--cpus-per-task", options.get("--cpus-per-task", "").isdecimal(), "a whole number"),
            ("--mem", self.asked.memory, "16G or 500M"),
            ("--gres", self.asked.gpus is not None, "gpu:2 or gpu:TYPE:2"),
            *((name, _GPU_COUNT.fullmatch(options.get(name, "")), "2 or TYPE:2") for name in _GPU_OPTIONS),
            ("--cpus-per-gpu", options.get("--cpus-per-gpu", "").isdecimal(), "a whole number"),
            *(
                (name, parse_memory(options.get(name, "")) is not None, "16G or 500M")
                for name in MEMORY_OPTIONS[1:]
            ),
        ):
            if option in options and not is_right:
                raise WrongOption(f"{option}={options[option]} cannot be read", hint=f"Write it as {form}.")
        self.retries = int(retries)

    @property
    def is_empty(self) -> bool:
        return not self._options

    @property
    def notices(self) -> list[str]:
        used = _HONOURED if self.asked.gpus else _HONOURED - {"--cpus-per-gpu", "--mem-per-gpu"}
        options = [f"{name} {value}".strip() for name, value in self._options.items() if name not in used]
        unused = [option for option in options if option != "--nodes 1"]
        return [f"Not used, as a pod has no such setting: {', '.join(unused)}"] if unused else []

    def _pairs(self, option: str, is_right: Callable[[str, str], bool], form: str) -> dict[str, str]:
        """Of an option that may be repeated."""
        pairs = {}
        for word, following in pairwise([*self._words, ""]):
            name, is_attached, attached = word.partition("=")
            if name == option:
                key, _, value = (attached if is_attached else following).partition("=")
                if not is_right(key, value):
                    raise WrongOption(
                        f"A {option} option cannot be read", hint=f"Write it as {option}={form}."
                    )
                pairs[key] = value
        return pairs


def is_script(submission: Submission) -> bool:
    """Else it is a manifest."""
    return submission.script.startswith(b"#!")
