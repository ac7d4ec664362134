"""Each channel against a real receiver, the escaping, and the webhook's address as a secret."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import time
import traceback
from email.utils import formatdate

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from rich.pretty import pretty_repr

from slurmtui.config.schema import CommandConfig, WebhookConfig
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.notification import Notification, for_slack, for_terminal
from slurmtui.services.notifications import webhook as posting
from slurmtui.services.notifications.channels import (
    TryLater,
    configured_channels,
    run_command,
    terminal_escape,
    variables,
)
from slurmtui.services.notifications.messages import digest, ended
from slurmtui.services.notifications.service import send_pool_notification
from slurmtui.services.workspace import load_config
from tests.support.driver import eventually
from tests.support.notifications import HANG, KEEP, SECRET, delivered, notify, webhook  # noqa: F401
from tests.support.site import is_running, unique_sleep

# ruff: noqa: F811
HELLO = Notification(event="pool", title="hello", text="there", time=0)
PIECES = ["<!here>", "<@U1>", "@channel", "&amp;", "\x1b]0;x\a", "\x9c", "\x1b\\", ";", "\n", "\0", "\udcff"]
hostile = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=8).map("".join)


def failure_of(name, cause):
    return ended(Job(cluster="a", id="1", name=name, state=State.FAILED), cause, late=False)


def assert_is_secret(error):
    shown = "".join(traceback.format_exception(error, limit=0)) + repr(error) + repr(vars(error))
    assert not re.search("s3cr3t|B0CD|T0AB", shown), shown


@given(hostile, hostile)
def test_slack_is_given_no_mention_link_or_markup(name, cause):
    for notification in (one := failure_of(name, cause), digest([one, one], 5)):
        payload = json.loads(json.dumps(for_slack(notification), ensure_ascii=False).encode())
        assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)|@\w", payload["text"])
        read = payload["text"].replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
        assert read.replace("\u200b", "") == notification.shown.replace("\u200b", "")
        assert payload["mrkdwn"] is False


@pytest.mark.parametrize("piece", ["x", "&", "x<", "😀", "@a"])
def test_a_post_is_no_longer_than_discord_takes(piece):
    text = for_slack(failure_of("train", piece * 3000))["text"]
    assert 1990 < len(text.encode("utf-16-le")) // 2 <= 2000
    assert text.endswith("…") and not re.search("&(?!amp;|lt;)", text)


@given(hostile, hostile, st.sampled_from(["osc9", "osc99", "osc777"]))
@example("4;1;50", "", "osc9")
def test_a_terminal_is_given_no_control_but_our_own(name, cause, sequence):
    plain = r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]*"
    field = plain.replace("^", "^;")
    shape = {
        "osc9": rf"\x1b\]9;slurmtui: {plain}\x1b\\",
        "osc99": rf"\x1b\]99;i=slurmtui:d=0;{plain}\x1b\\\x1b\]99;i=slurmtui:p=body;{plain}\x1b\\",
        "osc777": rf"\x1b\]777;notify;{field};{field}\x1b\\",
    }
    assert re.fullmatch(shape[sequence], for_terminal(failure_of(name, cause), sequence))


@given(hostile, hostile)
def test_the_environment_can_hold_any_name(name, cause):
    assert all(b"\0" not in value.encode() for value in variables(failure_of(name, cause)).values())


@pytest.mark.parametrize(
    ("environment", "start"),
    [
        ({}, "\x1b]9;"),
        ({"TERM": "xterm-kitty"}, "\x1b]99;"),
        ({"TERM": "foot"}, "\x1b]777;"),
        ({"TMUX": "x"}, "\x1bPtmux;\x1b\x1b]9;"),
    ],
)
def test_the_sequence_suits_the_terminal(environment, start):
    assert terminal_escape(HELLO, "auto", environment).startswith(start)


def test_with_no_config_there_is_no_channel_but_the_toast(offline_laptop):
    assert configured_channels(offline_laptop.workspace(), print) == []


async def test_the_command_gets_the_name_as_data(tmp_path):
    name = "$(touch a) `touch b`; touch c '\"\n"
    run = 'env | grep ^SLURMTUI_ | sort >env; cat >in; echo "$SLURMTUI_JOB_NAME" >/dev/null'
    await run_command(CommandConfig(run=run), tmp_path, failure_of(name, "why"))
    assert {path.name for path in tmp_path.iterdir()} == {"env", "in"}
    record = json.loads((tmp_path / "in").read_text())
    assert list(record) == ["event", "title", "text", "time", "job", "tasks"]
    assert record["job"]["name"] == name
    shown = name.replace("\n", "\\n")
    assert set((tmp_path / "env").read_text().splitlines()) >= {
        "SLURMTUI_CLUSTER=a",
        "SLURMTUI_EVENT=fail",
        "SLURMTUI_JOB_ID=1",
        f"SLURMTUI_JOB_NAME={shown}",
        "SLURMTUI_JOB_STATE=FAILED",
        "SLURMTUI_TEXT=why",
        f"SLURMTUI_TITLE={shown} (a:1) failed",
    }


async def test_a_command_that_fails_or_hangs_is_reported_and_leaves_nothing(tmp_path):
    with pytest.raises(ActionFailed, match=r"exited with code 127\n.*no-such-program"):
        await run_command(CommandConfig(run="no-such-program"), tmp_path, HELLO)
    sleep = unique_sleep()
    with pytest.raises(ActionFailed, match=r"timed out after 0\.2 s"):
        await run_command(CommandConfig(run=f"{sleep} & wait", timeout=0.2), tmp_path, HELLO)
    await eventually(lambda: not is_running(sleep))


@pytest.mark.parametrize(
    ("answer", "message", "pause"),
    [
        ((429, {"Retry-After": "30"}, "rate_limited"), "429 rate_limited", 30),
        ((429, {"Retry-After": "soon"}, ""), "429", 4),
        ((429, {"Retry-After": "nan"}, ""), "429", 4),
        ((503, {"Retry-After": formatdate(time.time() + 86400, usegmt=True)}, ""), "503", 3600),
        ((500, {}, "rollup_error"), "500 rollup_error", 4),
        ((400, {}, "invalid_payload"), "400 invalid_payload", None),
        ((404, {}, f"Cannot POST /services/{SECRET}"), "404", None),
        ((410, {}, "channel_is_archived"), "410 channel_is_archived", None),
        ((302, {"Location": f"/services/{SECRET}"}, ""), "302", None),
        (HANG, "did not answer", 4),
    ],
)
async def test_only_what_may_yet_arrive_is_tried_again(webhook, set_timings, answer, message, pause):
    set_timings(webhook=0.3 if answer == HANG else 10)
    webhook.script = [answer]
    with pytest.raises(ActionFailed, match=message) as caught:
        await posting.post(WebhookConfig(url=webhook.url), HELLO)
    assert (caught.value.pause(3) if isinstance(caught.value, TryLater) else None) == pause
    assert len(webhook.requests) == 1
    assert_is_secret(caught.value)


async def test_a_webhook_that_cannot_be_reached_is_tried_again(webhook):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        addresses = {
            "Connection refused": f"http://127.0.0.1:{deaf.getsockname()[1]}/{SECRET}",
            "TLS failed": webhook.url.replace("http:", "https:"),
        }
        for message, url in addresses.items():
            with pytest.raises(TryLater, match=message) as caught:
                await posting.post(WebhookConfig(url=url), HELLO)
            assert_is_secret(caught.value)


async def test_a_post_with_no_answer_is_sent_three_times(offline_laptop, webhook, set_timings):
    set_timings(webhook=0.2)
    notify(offline_laptop, webhook={"url": webhook.url})
    webhook.script, warnings = [HANG] * 9, []
    async with offline_laptop.workspace() as workspace:
        await send_pool_notification(workspace, "has stopped", "", warnings.append)
    assert len(webhook.requests) == 3
    assert warnings[-1].startswith("Gave up on 1 notification that may have arrived")


async def test_a_pools_notification_goes_to_the_channels_that_want_it(offline_laptop, webhook):
    file = offline_laptop.file("address", f"\ufeff{webhook.url}\r\n")
    notify(offline_laptop, webhook={"url_file": "address"}, command=KEEP | {"events": ["fail"]})
    webhook.script = [(429, {"Retry-After": "1"}, "")]
    async with offline_laptop.workspace() as workspace:
        await send_pool_notification(workspace, "workers <crash>", "3 times", pytest.fail)
        (first, *_), (second, path, kind, payload) = webhook.requests
        assert second - first >= 1
        assert (path, kind) == (f"/services/{SECRET}", "application/json")
        assert payload["text"] == "workers &lt;crash&gt;\n3 times"
        assert delivered(offline_laptop) == []
        file.write_text(f"url = {webhook.url}")
        with pytest.raises(TryLater, match="does not contain a web address") as caught:
            await posting.post(workspace.config.notifications.webhook, HELLO)
        assert_is_secret(caught.value)


URL = f"https://hooks.example.invalid/services/{SECRET}"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (f"[notifications.webhook]\nurl = {URL}", "not valid TOML"),
        (f'[notifications.webhook]\nurl = "{URL}', "not valid TOML"),
        (f"[notifications.webhook]\n{URL}", "not valid TOML"),
        (f"[notifications.webhook]\nurl = {SECRET}", "not valid TOML"),
        (f'[notifications.webhook]\nurl = "{URL}"\nurl = "{URL}"', "not valid TOML"),
        (f'[notifications.webhook]\nurl = ["{URL}"]', "Write text in quotes"),
        (f'[notifications.webhook]\nurl = "{URL[8:]}"', "starting with https://"),
        (f'[notifications.webhook]\nurl = "{URL} x"', "not a web address"),
        (f'[notifications.webhook]\nurl_file = "{URL}"', "The address itself goes in url"),
        (f'[notifications.webhook]\n"{URL}" = true', "unknown key"),
        (f'[notifications]\nwebhook = "{URL}"', r"\[notifications.webhook\] heading"),
        (f'[notifications]\nwebhook = "{SECRET}"', r"\[notifications.webhook\] heading"),
        (f'[notifications]\nevents = ["{URL}"]', "is not known"),
        (f'notifications = "{URL}"', r"\[notifications\] heading"),
        ("[notifications.webhook]", "exactly one of url and url_file"),
        ('[notifications]\nevents = ["failed"]', "fail"),
        ('[notifications]\nlimit_warning = "soon"', "10m"),
        ("[notifications.command]", "run: missing"),
    ],
)
def test_a_mistake_in_the_config_is_named_without_the_address(tmp_path, lines, message):
    (path := tmp_path / "c.toml").write_text(lines)
    with pytest.raises(UsageError, match=message) as caught:
        load_config(path)
    assert_is_secret(caught.value)


def test_the_config_prints_without_the_address(tmp_path):
    (path := tmp_path / "c.toml").write_text(f'[notifications.webhook]\nurl = "{URL}"')
    config = load_config(path)
    assert config.notifications.webhook.url == URL
    assert "s3cr3t" not in f"{config} {config!r} {pretty_repr(config)}"


async def test_watch_sends_a_test_through_each_channel(offline_laptop, webhook):
    assert (
        "no notification channel"
        in (await asyncio.to_thread(offline_laptop.run, "watch", "--test", code=2)).stderr
    )
    notify(offline_laptop, events=[], webhook={"url": webhook.url}, command=KEEP)
    webhook.script = [(404, {}, "no_service")]
    result = await asyncio.to_thread(offline_laptop.run, "watch", "--test", code=1)
    assert result.stdout == "webhook: failed\ncommand: sent\n"
    assert "404 no_service" in result.stderr
    assert "s3cr3t" not in result.stderr
    assert [each["event"] for each in delivered(offline_laptop)] == ["test"]


def test_the_address_is_in_no_output_and_no_file_but_the_config(offline_laptop, webhook):
    laptop = notify(offline_laptop.configure(here={"scheduler": "process"}), webhook={"url": webhook.url})
    webhook.script = [(404, {}, f"Cannot POST /services/{SECRET}")]
    results = [laptop.run("doctor"), laptop.run("watch", "--test", code=1)]
    # A fault where the address is at hand, with a message that quotes it.
    fault = (
        "from slurmtui.services.notifications import webhook\n"
        "webhook.is_web_address = lambda address: {}[address]\n"
        "from slurmtui.cli.main import main; main()"
    )
    argv = [sys.executable, "-c", fault, "--config", laptop.config, "watch", "--test"]
    results.append(subprocess.run(argv, capture_output=True, text=True))
    assert "KeyError" in laptop.crashes and "in _post" in laptop.crashes
    files = [path for path in laptop.state.rglob("*") if path.is_file()]
    shown = [each.stdout + each.stderr for each in results] + [str(path.read_bytes()) for path in files]
    assert [each for each in shown if re.search("s3cr3t|B0CD|T0AB", each)] == []
