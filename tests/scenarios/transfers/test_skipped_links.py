"""A folder that holds only links to files outside it, as workflow tools leave their results."""

JOB = """
command = "mkdir work results; echo 1 > work/a.csv; ln -s ../work/a.csv results"
[code]
[results]
pull = ["results"]
"""


def test_a_pull_and_a_get_that_bring_no_file_fail_and_their_fix_works(sandbox, laptop):
    # The user does not name the code's folders, so one of links stops no submit.
    (data := laptop.folder / "project/data").mkdir(parents=True)
    (data / "sets").symlink_to("/usr/share")
    job = laptop.file("project/job.toml", JOB)
    pulled = laptop.run("submit", "-c", "alpha", job, "--follow", code=1)
    ref, out = pulled.stdout.split()[0], laptop.folder / "out"
    got = laptop.run("get", ref, "results", "-o", out, code=1)
    for said in (pulled.stderr, got.stderr):
        assert "results: no file was copied" in said and "1 failed" in said
    fix = got.stderr.partition(" as in ")[2].split("\n")[0]
    laptop.run("get", ref, fix, "-o", out)
    assert (out / "a.csv").read_text() == "1\n"
