"""Every way of reading files searches in them, and for them, alike."""

import pytest

from slurmtui.errors import NotFound, PermissionDenied
from slurmtui.services.logs.search import ERRORS, search_for
from tests.contract.test_files import as_user, files, folder, hosts  # noqa: F401

# Fixtures that are imported look unused, and then redefined.
# ruff: noqa: F811


async def test_the_first_and_last_match_in_a_span(files, folder):
    data = b"\xff\0 N\xc3\x89e\r" + b"x" * 262_134 + "née\n".encode() + b"y\n" * 200_000 + "née".encode()
    path = folder / "-it's a log"
    path.write_bytes(data)

    async def search(start, stop, last):
        return await files.search(str(path), search_for("née").pattern, range(start, stop), last=last)

    middle, end = data.index("née".encode()), len(data)
    assert [await search(0, end, False), await search(4, end, False)] == [3, middle]
    assert [await search(0, end + 99, True), await search(0, end - 1, True)] == [end - 4, middle]
    assert [await search(middle + 1, end - 1, False), await search(5, 5, True)] == [None, None]
    assert await search(end + 5, end + 9, False) is None


@pytest.mark.parametrize("text", ["-e", "$(touch x) `a` 'b' \"c\"", "a\\b [.*]", "!x"])
async def test_what_is_typed_stays_text(files, folder, text):
    (folder / "log").write_text(f"ab\n{text}\n")
    assert await files.search(str(folder / "log"), search_for(text).pattern, range(99), last=True) == 3


async def test_the_last_error_is_found_among_metrics(files, folder):
    (folder / "log").write_text("ERROR one\nERROR two\nerror: 0.5\nerror: \nfine\n")
    assert await files.search(str(folder / "log"), ERRORS.pattern, range(99), last=True) == 10


async def test_a_file_that_cannot_be_searched_says_why(sandbox, files, folder):
    with pytest.raises(NotFound):
        await files.search(str(folder / "gone"), "a", range(9), last=False)
    (folder / "secret").write_text("a")
    (folder / "secret").chmod(0)
    with as_user(sandbox.user), pytest.raises(PermissionDenied):
        await files.search(str(folder / "secret"), "a", range(9), last=False)


async def test_files_are_found_by_their_path_one_level_at_a_time(files, folder):
    names = ("a-12.out", "new\nline 34", "b.out", ".12", "12/x.log", "logs/12.out", ".git/12", "a/b/12")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("abc")
    (folder / "link").symlink_to("logs")
    found = [await files.find_named(str(folder), ["12", "34"], depth) for depth in (1, 2, 3)]
    assert [sorted(entry.name for entry in level) for level in found] == [
        ["a-12.out", "new\nline 34"],
        ["12/x.log", "logs/12.out"],
        ["a/b/12"],
    ]
    assert (found[2][0].size, found[2][0].modified) == (3, pytest.approx((folder / "a/b/12").stat().st_mtime))


async def test_nothing_is_found_in_a_folder_that_is_gone(files, folder):
    assert list(await files.find_named(str(folder / "gone"), ["12"], 1)) == []
