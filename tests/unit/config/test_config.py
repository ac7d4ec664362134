from pathlib import Path

import pytest

from slurmtui.config.load import find_config
from slurmtui.errors import UsageError
from slurmtui.services.workspace import load_config

EXAMPLE = Path(__file__).parents[3] / "config.toml.example"
CLEAN = '[clusters.alpha]\nhost = "é"\nmin_poll_interval = 30\nscheduler = "slurm"\n[keys]\ncancel = "Z"\n'


def load(tmp_path, content):
    path = tmp_path / "config.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config(path)


def test_the_example_loads_as_it_is():
    assert list(load_config(EXAMPLE).clusters) == ["alpha", "beta", "gpubox", "north", "cloud"]


def test_a_path_may_start_at_the_home_folder(tmp_path):
    (Path.home() / "key").touch()
    config = load(tmp_path, '[clusters.alpha]\nhost = "alpha"\nidentity_file = "~/key"\n')
    assert config.clusters["alpha"].identity_file == f"{Path.home()}/key"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("clusters", "Clusters").replace("host", "HOST").replace("slurm", "Slurm").encode(),
        CLEAN.replace("min_poll_interval = 30", 'min-poll-interval = "30"').encode(),
        CLEAN.replace('"Z"', '"Shift+Z"').encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "key", "fix"),
    [
        ('[clusters.a]\nhots = "x"', "clusters.a.hots", 'Did you mean "host"?'),
        ('[cluster.a]\nhost = "x"', "cluster", 'Did you mean "clusters"?'),
        ('[clusters.a]\nscheduler = "slrum"', "clusters.a.scheduler", 'Did you mean "slurm"?'),
        ('host = "x"', "host", "under a [clusters.NAME] heading"),
        ('[clusters.a]\ndownload_dir = "x"', "clusters.a.download_dir", "[heading] above it"),
        ('[clusters]\nhost = "x"', "clusters.host", "Write a table"),
        ('[[clusters]]\nhost = "x"', "clusters", "Write a table"),
        ('[clusters.a]\nhost = "x"\nport = 70000', "clusters.a.port", "1 to 65,535"),
        ('[clusters.a]\nhost = "x"\nport = true', "clusters.a.port", "whole number"),
        ("[clusters.a]\nmin_poll_interval = nan", "clusters.a.min_poll_interval", "0 to 86,400"),
        ('[clusters.a]\nread_only = "yes"', "clusters.a.read_only", "true"),
        ('[clusters.a]\nhost = "-oProxyCommand=x"', "clusters.a.host", "[user@]host[:port]"),
        ('[clusters.a]\nuser = "me"', "clusters.a.user", "Add host"),
        ('[clusters.a]\nhost = "x"\nHost = "y"', "clusters.a.Host", "Keep one"),
        ('[clusters.a]\nhost = "x"\nidentity_file = "gone"', "clusters.a.identity_file", "Correct the path"),
        ('[clusters."a:b"]', "clusters.a:b", "letters"),
        ('[keys]\ncancle = "x"', "keys.cancle", 'Did you mean "cancel"?'),
        ('[keys]\ncancel = "k"', "keys.cancel", "already the key for up"),
        ('[keys]\nback = "u"', "keys.back", "already the key for upload"),
        ('[keys]\ncancel = "control x"', "keys.cancel", "ctrl+x"),
        ("version = 2", "version", "Upgrade"),
        ("Version = 2", "version", "Upgrade"),
        ('version = "2"\nnew = 1', "version", "Upgrade"),
    ],
)
def test_a_mistake_gives_file_key_and_fix(tmp_path, content, key, fix):
    with pytest.raises(UsageError) as error:
        load(tmp_path, content)
    assert error.value.title.startswith(f"{tmp_path}/config.toml: {key}: ")
    assert fix in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n\nhost = alpha\n", "line 3"),
        (b"# \xe9", "UTF-8"),
        ("#" * 5_000_000, "4 MiB"),
        ("a = " + "[" * 9999, "TOML"),
    ],
    ids=["syntax", "encoding", "size", "depth"],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, content)


def test_where_the_config_is_looked_for(tmp_path, monkeypatch):
    assert find_config(None) == Path.home() / ".config/slurmtui/config.toml"
    assert load_config(find_config(None)).clusters == {}
    for name in ("variable", "flag"):
        (tmp_path / name).touch()
    monkeypatch.setenv("SLURMTUI_CONFIG", str(tmp_path / "variable"))
    assert find_config(None).name == "variable"
    assert find_config(str(tmp_path / "flag")).name == "flag"


@pytest.mark.parametrize("command", [(), ("jobs",)])
def test_the_program_exits_2_on_a_wrong_config(offline_laptop, command):
    offline_laptop.config.write_text('[clusters.a]\nhots = "x"\n')
    assert 'Did you mean "host"?' in offline_laptop.run(*command, code=2).stderr
    offline_laptop.config.unlink()
    assert "does not exist" in offline_laptop.run(*command, code=2).stderr
