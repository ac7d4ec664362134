import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.model.files import FileEntry, FileKind, FolderOrder, FolderSize, by_name, changed_during
from slurmtui.model.job import Job, State
from slurmtui.services.browse.preview import preview_of


def shown(name, data, whole=True):
    return ["".join(text for text, _ in line).rstrip() for line in preview_of(name, data, whole=whole).lines]


SAVED_AS = {
    "plain": lambda text: text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("m.csv", 'step,note\n1,"a, é"\n100,漢\n', ["step  note", "   1  a, é", " 100  漢"]),
        ("M.CSV", "step;loss\n1;0.5\n", ["step  loss", "   1   0.5"]),
        ("m.tsv", "a,b\tc\td\nx\ty\n", ["a,b  c  d", "x    y"]),
        (
            "c.json",
            '{"a":[1,{}],"b":"x,{"}\n',
            ["{", '  "a": [', "    1,", "    {}", "  ],", '  "b": "x,{"', "}"],
        ),
        ("t.py", "def f():\n\n\treturn 1\n", ["def f():", "", "    return 1"]),
        ("notes", "a\tb\n", ["a       b"]),
    ],
)
def test_files_as_people_save_them(name, text, lines, save):
    assert shown(name, save(text)) == lines


@pytest.mark.parametrize("name", ["t.py", "T.PY", "run"])
def test_code_is_highlighted(name):
    lines = preview_of(name, b"#!/usr/bin/python\nimport os  # why\n", whole=True).lines
    assert {("import", "accent"), ("# why", "muted")} <= set(lines[1])


@pytest.mark.long
def test_code_beyond_the_highlighted_part_loses_no_line():
    for padding in range(12):
        lines = ["#" * padding, *(f"x = {number}" for number in range(9000))]
        assert shown("t.py", "\n".join(lines).encode()) == lines


def test_a_log_is_drawn_and_a_cut_record_left_out():
    assert shown("x.out", b"10%\r\x1b[32m99%\x1b]0;title\x07\n") == ["99%"]
    assert shown("m.csv", b"a,b\n1,2\n3,0.12", whole=False) == ["a  b", "1  2"]
    assert shown("c.json", b'{"a":[1,"unfini', whole=False) == ["{", '  "a": [', "    1,", '    "unfini']


@pytest.mark.parametrize(
    ("name", "data", "description"),
    [
        (
            "p.png",
            b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 640, 480),
            "PNG image, 640 × 480 pixels",
        ),
        ("a.npy", b"\x93NUMPY\1\0v\0{'descr': '<f4', 'shape': (3, 4), }", "NumPy array of f4, shape (3, 4)"),
        ("m.pt", b"PK\x03\x04\0\0", "PyTorch checkpoint"),
        ("r.pdf", b"%PDF-1.7\n", "PDF document"),
        ("x.csv", b"\1\0\2", "Binary data"),
    ],
)
def test_a_binary_file_is_described(name, data, description):
    assert shown(name, data) == [description]


@given(
    st.sampled_from(["a.py", "a.csv", "a.json", "a.md", "a.log", "a"]),
    st.lists(
        st.sampled_from(
            [*(bytes([each]) for each in b'{}[]",:\n\r\t\x1b\x07\x9b\xff a1\\'), "\u202e".encode()]
        )
    ),
    st.booleans(),
)
def test_any_bytes_give_only_text(name, parts, whole):
    assert all(line.isprintable() for line in shown(name, b"".join(parts), whole))


@given(
    st.recursive(
        st.none() | st.integers() | st.text('a{,"\\'),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("a:"), inner),
    )
)
def test_json_is_indented_as_by_the_library(value):
    assert shown("a.json", json.dumps([value]).encode()) == json.dumps([value], indent=2).split("\n")


ENTRIES = by_name(
    [
        FileEntry("epoch_10.pt", FileKind.FILE, 5, 30),
        FileEntry("Epoch_2.pt", FileKind.FILE, 9, 10),
        FileEntry(".env", FileKind.FILE, 1, 5),
        FileEntry("zz", FileKind.FOLDER, 4096, 20),
        FileEntry("logs", FileKind.FOLDER, 4096, 1),
    ]
)


@pytest.mark.parametrize(
    ("order", "names"),
    [
        (FolderOrder(), "logs zz Epoch_2.pt epoch_10.pt"),
        (FolderOrder(reverse=True, hidden=True), "zz logs epoch_10.pt Epoch_2.pt .env"),
        (FolderOrder(sort="size"), "zz logs Epoch_2.pt epoch_10.pt"),
        (FolderOrder(sort="time"), "epoch_10.pt zz Epoch_2.pt logs"),
        (FolderOrder(filter="EPOCH 2"), "Epoch_2.pt"),
        (FolderOrder(filter="*0.p?"), "epoch_10.pt"),
        (FolderOrder(filter=".e"), ".env"),
        (FolderOrder(filter="[*("), ""),
    ],
)
def test_order_and_filter(order, names):
    assert [entry.name for entry in order.apply(ENTRIES, {"zz": FolderSize(7, 1, True)})] == names.split()


@pytest.mark.parametrize(
    ("state", "start", "end", "times"),
    [
        ("RUNNING", 10, None, [10, 20, 30]),
        ("FAILED", 8, 19, [10, 20]),
        ("PENDING", None, None, []),
        ("UNKNOWN", 1, None, []),
    ],
)
def test_what_changed_while_a_job_ran(state, start, end, times):
    job = Job(cluster="a", id="1", name="n", state=State(state), start=start, end=end)
    assert sorted(entry.modified for entry in ENTRIES if changed_during(job, entry)) == times
