"""A name that is mistyped, or whose run has gone, gets an answer that leads on."""

import shutil

from support import make_run, write


def test_a_deleted_run_is_found_nearby_and_its_way_back_is_named(clerk, tmp_path):
    near, far = (
        make_run(tmp_path / name / "runs/login", **{"progress.md": "# Login\n", "run.json": "{}"})
        for name in ("shop", "blog")
    )
    clerk.sync(near.parent, far.parent)
    for run in (near, far):
        shutil.rmtree(run)
    for command in (["show", "login"], ["wait", "login"]):
        assert f"`runclerk restore {near}`" in clerk.run(*command, cwd=near.parent, code=1).stderr
    assert [row["title"] for row in clerk.json("runs", "--deleted")] == ["Login", "Login"]
    clerk.run("restore", "login", cwd=near.parent)
    assert (near / "progress.md").exists()
    assert not far.exists()


def test_a_files_path_stands_for_run_and_file(clerk, workspace):
    run = make_run(workspace / "a", **{"notes.md": "first\n"})
    clerk.sync(workspace)
    write(run / "notes.md", "second\n")
    assert "name the file" in clerk.run("restore", run).stdout
    clerk.run("restore", run / "notes.md")
    assert (run / "notes.md").read_text() == "first\n"
    clerk.run("history", run / "notes.md", "--forget")
    assert [row["file"] for row in clerk.json("history", run)] == ["run.json"]
    assert "did you mean" not in clerk.run("restore", run, "zzz.md", code=1).stderr
    assert 'did you mean "manifest"' in clerk.run("log", "--job", "manifst").stdout


def test_eject_refuses_one_run_of_an_observed_workspace(clerk, tmp_path):
    run = tmp_path / "shop/.kiro/specs/login"
    write(run / "tasks.md", "- [ ] 1. Begin\n")
    assert f"lies in the workspace {run.parent};" in clerk.run("eject", run, "--yes", code=2).stderr
