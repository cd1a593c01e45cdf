"""`status` and `runs` agree on which copies of a run in several worktrees are the same."""

import pytest
from support import age, git, make_run, wait_for, write


@pytest.mark.parametrize("with_daemon", [False, True])
def test_an_edit_that_keeps_the_size_makes_a_copy_its_own_run(
    clerk, tmp_path, with_daemon, monkeypatch
):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00")
    main = tmp_path.resolve() / "shop"
    tree = tmp_path.resolve() / "tree"
    make_run(main / "runs/a", **{"progress.md": "- [ ] ship\n"})
    git(main, "init")
    git(main, "add", "-A")
    git(main, "commit", "-m", "work")
    git(main, "worktree", "add", tree)
    age(main / "runs/a", 7200)
    clerk.configure([main])
    if with_daemon:
        clerk.start()

    def in_status():
        return {row["path"]: row["activity"] for row in clerk.json("status")["runs"]}

    wait_for(lambda: in_status() == {f"{main}/runs/a": "stalled"})
    write(tree / "runs/a/progress.md", "- [x] ship\n")
    expected = {f"{main}/runs/a": "stalled", f"{tree}/runs/a": "working"}
    wait_for(lambda: in_status() == expected)
    assert {row["path"]: row["activity"] for row in clerk.json("runs")} == expected
