import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.config.job_file import load_job_file
from slurmtui.errors import UsageError
from slurmtui.model.job_id import group_id, task_ranges
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.sweep import Sweep, TaskRange
from slurmtui.schedulers.batch_script import batch_script
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.schedulers.sbatch.options import directives, parse_options
from slurmtui.schedulers.sbatch.request import sbatch_header
from slurmtui.services.submit.draft import Draft

RUN = 'command = "run {seed}"\n'


def load(tmp_path, text):
    (tmp_path / "exp.toml").write_text(text)
    return load_job_file(tmp_path / "exp.toml", SCHEDULERS)


def test_the_example_in_the_manual_asks_for_what_it_says(tmp_path):
    page = (Path(__file__).parents[3] / "docs/submitting.md").read_text()
    spec = load(tmp_path, re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert parse_options(
        directives("\n".join(sbatch_header(spec, TaskRange(0, 4, spec.sweep.max_running))))
    ) == {
        "--job-name": "lr-sweep",
        "--cpus-per-task": "4",
        "--gres": "gpu:1",
        "--mem": "16384M",
        "--time": "2:00:00",
        "--array": "0-3%2",
    }
    assert spec.sweep.parameters == {"lr": ("1e-3", "1e-2"), "seed": ("0", "1")}


def test_the_files_of_a_parameter_are_in_the_order_of_their_numbers(tmp_path):
    (tmp_path / "configs").mkdir()
    for name in ("10.yaml", "9.yaml"):
        (tmp_path / "configs" / name).touch()
    spec = load(tmp_path, RUN + '[sweep.parameters]\nseed = { files = "configs/*.yaml" }\n')
    assert spec.sweep.parameters == {"seed": ("configs/9.yaml", "configs/10.yaml")}


def test_only_the_command_is_needed(tmp_path):
    assert load(tmp_path, RUN) == JobSpec(name="exp", command="run {seed}")


def test_every_resource_reaches_the_header():
    resources = Resources(
        nodes=2,
        gpu_type="a100",
        partition="p",
        account="a b",
        qos="q",
        exclude=("n1", "n2"),
        native=("-C x",),
    )
    assert parse_options(
        directives("\n".join(sbatch_header(JobSpec(name="n", command="x", resources=resources), None)))
    ) == {
        "--job-name": "n",
        "--nodes": "2",
        "--gres": "gpu:a100:1",
        "--partition": "p",
        "--account": "a b",
        "--qos": "q",
        "--exclude": "n1,n2",
        "--constraint": "x",
    }


@pytest.mark.parametrize("memory", ["16G", "16GB", "16 GiB", "16384m"])
def test_memory_as_typed(tmp_path, memory):
    assert load(tmp_path, f'{RUN}[Resources]\nMemory = "{memory}"').resources.memory == 16 << 30


@pytest.mark.parametrize(
    ("text", "key", "fix"),
    [
        ('name = "x"', "command", "command ="),
        (RUN + "cpus = 2", "cpus", "[resources]"),
        (RUN + "[resources]\ncpu = 2", "resources.cpu", 'Did you mean "cpus"?'),
        (RUN + "[resources]\nmemory = 16", "resources.memory", '"16G"'),
        (RUN + '[resources]\ntime = "90"', "resources.time", '"90m"'),
        (RUN + '[resources]\nnative = ["-C a\\nrm x"]', "resources.native", "printable"),
        (RUN + '[resources]\nnative = ["exclusive"]', "resources.native", "--constraint"),
        (RUN + '[results]\nto = "r"', "results.to", "Add pull"),
        (RUN + '[code]\n[results]\npull = "x"\nto = "."', "results.to", "holds the code"),
        (RUN + '[results]\npull = "x"\nto = "exp.toml/r"', "results.to", "not a folder"),
        (RUN + '[results]\npull = "x"\nto = "r/{seed}"', "results.to", "no placeholder"),
        (RUN + "[sweep]\nmax_running = 2", "sweep.parameters", "[sweep.parameters]"),
        (RUN + "[sweep.parameters]\nseed = []", "sweep.parameters.seed", "[1, 2]"),
        (RUN + "[sweep.parameters]\nseeds = [1]", "command", "Did you mean {seeds}?"),
        (
            RUN + "[sweep.parameters]\n" + "".join(f"p{n} = [1, 2]\n" for n in range(99)),
            "sweep.parameters",
            "100,000",
        ),
        ("command = '''cat <<'E'\n{out}\nE'''", "command", "unquote"),
    ],
)
def test_a_mistake_gives_file_key_and_fix(tmp_path, text, key, fix):
    with pytest.raises(UsageError) as error:
        load(tmp_path, text)
    assert error.value.title.startswith(f"{tmp_path}/exp.toml: {key}: ")
    assert fix in str(error.value)


@pytest.mark.parametrize(
    "command",
    [
        "printf '<%s>' {v}",
        'printf %s "<{v}>" # it\'s fine',
        "# don't\nprintf %s '<{v}>'",
        'printf %s "$(printf "<%s>" {v})"',
        "head -c -1 <<END\n<{v}>\nEND\n",
        "v=; echo $((1 << 2)) | awk '{print}' >/dev/null; printf %s \\<${v}{v}\\>",
    ],
)
@given(value=st.text("a '\"\\$`(){}*;\n#é!v", max_size=12))
def test_a_value_reaches_the_command_as_data(command, value):
    script = batch_script(
        JobSpec(name="n", command=command, sweep=Sweep({"v": ("other", value)})), [], "ID", "TASK", None
    )
    printed = subprocess.run(["bash", "-c", b"TASK=1\n" + script], capture_output=True, check=True).stdout
    assert printed.decode() == f"<{value}>"


@given(st.sets(st.integers(0, 40), min_size=1).map(sorted))
def test_a_group_of_tasks_reads_back(indexes):
    assert [index for tasks in task_ranges(group_id("7", indexes)) for index in tasks] == indexes


PER_CLUSTER = RUN + '[resources]\naccount = "main"\ncpus = 2\ngpus = 1\n[clusters.Beta.resources]\n'


def test_a_clusters_own_resources_replace_only_the_keys_that_it_gives(tmp_path):
    spec = load(tmp_path, PER_CLUSTER + 'account = "other"\ngpus = 0\ntime = "1h"\n')
    assert spec.on_cluster("alpha").resources == Resources(account="main", cpus=2, gpus=1)
    assert spec.on_cluster("beta").resources == Resources(account="other", cpus=2, gpus=0, time=3600)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('time = "soon"', "clusters.Beta.resources.time"),
        ('acount = "a"', "clusters.Beta.resources.acount"),
        ('array = "0-3"', "cannot differ between clusters"),
        ("[clusters.beta.resources]", "given twice"),
    ],
)
def test_a_mistake_in_a_clusters_resources_is_named(tmp_path, line, said):
    with pytest.raises(UsageError, match=said):
        load(tmp_path, PER_CLUSTER + line)


def test_the_form_keeps_a_clusters_resources_until_that_field_is_typed_into(tmp_path):
    load(tmp_path, PER_CLUSTER + 'account = "other"\n')
    draft = Draft.of_form(Draft.load(tmp_path / "exp.toml").as_form())
    assert (draft.values["resources.account"], draft.values["resources.cpus"]) == ("", "2")
    draft.save(tmp_path / "saved.toml")
    saved = load_job_file(tmp_path / "saved.toml", SCHEDULERS)
    draft.values["resources.account"] = "typed"
    for spec, accounts in ((saved, ["main", "other"]), (draft.spec(), ["typed", "typed"])):
        assert [spec.on_cluster(name).resources.account for name in ("alpha", "beta")] == accounts
