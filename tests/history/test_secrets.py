"""A secret that was taken out of a file is found in the history, and can be erased."""

import shlex
from concurrent.futures import ThreadPoolExecutor

from support import append, contents, make_run, write

TOKEN = "ghp_" + "aB3" * 12


def test_doctor_names_it_until_it_is_forgotten_everywhere(clerk, workspace):
    run = make_run(workspace / "a", **{"progress.md": f"# Rotate {TOKEN}\n"})
    clerk.configure([workspace], overview=False)
    clerk.sync()
    append(run / "progress.md", "More.\n")
    make_run(run, "blocked")
    clerk.sync()
    assert len(clerk.json("doctor", code=1)) == 1
    run = run.rename(workspace / "renamed")
    clerk.sync()
    write(run / "progress.md", "# Rotate the key\n")
    (finding,) = clerk.json("doctor", code=1)
    assert "in the history" in finding["message"] and TOKEN not in str(finding)
    clerk.run(*shlex.split(finding["fix"].split("`")[1])[1:])
    assert [name for name, data in contents(clerk.home).items() if TOKEN.encode() in data] == []
    assert clerk.json("doctor", code=0) == []
    assert "blocked" in (clerk.home / "state/activity.jsonl").read_text()


def test_commands_that_forget_take_turns_and_name_few_runs(clerk, workspace):
    runs = [make_run(workspace / f"r{n}", **{"notes.md": f"note {n}"}) for n in range(12)]
    clerk.sync(workspace)
    with ThreadPoolExecutor(4) as pool:
        said = pool.map(lambda run: clerk.run("history", run, "--forget").stdout, runs[:4])
    assert all("run.json" in text and len(text.splitlines()) == 2 for text in said)


def test_grep_finds_each_old_line_once(clerk, workspace):
    run = make_run(workspace / "a")
    for text in ("key one\n", "key one\nkey two\n", "key two\nkey three\n", "key three\n"):
        write(run / "notes.md", text)
        clerk.sync(workspace)
    assert clerk.run("grep", "--history", "key", workspace).stdout.splitlines() == [
        "a:notes.md:1:key three",
        "a:notes.md@3:1:key two",
        "a:notes.md@2:1:key one",
    ]
