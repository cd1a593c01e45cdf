"""The rules of index.json."""

import json
import os

import jsonschema
from support import REPOSITORY, event, make_run, manifest_matches, rows, sha, snapshot, write


def edit_rows(run, change):
    document = json.loads((run / "index.json").read_text())
    change(document["artifacts"])
    write(run / "index.json", document)


def set_values(run, path, **values):
    edit_rows(run, lambda listed: next(row for row in listed if row["path"] == path).update(values))


def test_rows_have_the_documented_form(clerk, workspace):
    left_out = [
        ".git/HEAD",
        "node_modules/a.js",
        "a/__pycache__/b.pyc",
        ".venv/c",
        ".DS_Store",
        "a.tmp",
        ".a.swp",
    ]
    left_out += ["a~", ".#a", "build/a.o", "secret.key"]
    run = make_run(
        workspace / "a",
        **dict.fromkeys([*left_out, ".hidden", "out/test.log", "public.key"], "text"),
    )
    (run / "link").symlink_to("out/test.log")
    clerk.configure(ignore=["build/", "*.key", "!public.key"])
    clerk.sync(workspace, "--layout", "plain")
    document = json.loads((run / "index.json").read_text())
    assert list(rows(run)) == [".hidden", "out/test.log", "public.key", "run.json"]
    assert (document["schema_version"], document["slug"]) == (1, "a")
    assert list(rows(run)["out/test.log"].items()) == [
        ("path", "out/test.log"), ("type", "other"), ("schema", None), ("tier", 1), ("stage", None),
        ("produced_by", None), ("sha", sha("text")), ("tier2_ref", None), ("size", 4),
    ]  # fmt: skip
    jsonschema.validate(
        document, json.loads((REPOSITORY / "schemas/manifest.schema.json").read_text())
    )


def test_a_second_pass_changes_nothing_with_or_without_the_cache(clerk, workspace):
    make_run(workspace / "a", **{"progress.md": event()})
    make_run(workspace / "b", "done")
    folder_time = (workspace / "a").stat().st_mtime_ns
    clerk.sync(workspace)
    assert (workspace / "a").stat().st_mtime_ns == folder_time
    before = snapshot(workspace)
    assert not clerk.sync(workspace)["actions"]
    for path in (clerk.home / "cache").iterdir():
        path.unlink()
    assert not clerk.sync(workspace)["actions"]
    assert snapshot(workspace) == before


def test_a_dry_run_writes_nothing_and_tells_all(clerk, workspace):
    make_run(workspace / "a", "done", **{"progress.md": event()})
    before = snapshot(workspace)
    report = clerk.sync(workspace, "--dry-run")
    assert {action["job"] for action in report["actions"]} == {
        "manifest",
        "events",
        "relocate",
        "overview",
    }
    assert snapshot(workspace) == before
    assert clerk.json("log") == []


def test_what_agents_set_is_kept(clerk, workspace):
    run = make_run(workspace / "a", marked="1", plain="2", renamed="3", twice="4")
    clerk.sync(workspace)
    for path in ("marked", "renamed"):
        set_values(run, path, stage="design", note={"by": "agent"})
    added = [
        {"path": "promised", "type": "plan"},
        {"path": "./twice", "produced_by": "Tool", "sha": "wrong"},
    ]
    edit_rows(run, lambda listed: listed.extend(added))
    (run / "marked").unlink()
    (run / "plain").unlink()
    (run / "renamed").rename(run / "new-name")
    findings = clerk.sync(workspace)["findings"]

    found = rows(run)
    assert list(found) == ["marked", "new-name", "promised", "run.json", "twice"]
    assert found["marked"]["sha"] == sha("1")
    assert (found["new-name"]["stage"], found["new-name"]["note"]) == ("design", {"by": "agent"})
    assert (found["promised"]["sha"], found["promised"]["type"]) == (None, "plan")
    assert (found["twice"]["sha"], found["twice"]["produced_by"]) == (sha("4"), "Tool")
    assert [(item["code"], os.path.basename(item["path"])) for item in findings] == [
        ("missing", "marked"),
        ("missing", "promised"),
    ]
    write(run / "promised", "5")
    clerk.run("doctor", workspace, "--fix")
    assert manifest_matches(run)
    assert rows(run)["promised"]["type"] == "plan"


def test_another_tools_index_is_an_artifact(clerk, workspace):
    run = make_run(workspace / "a", **{"index.json": '["theirs"]'})
    clerk.sync(workspace)
    assert (run / "index.json").read_text() == '["theirs"]'
    assert rows(run, "index.runclerk.json")["index.json"]["sha"] == sha('["theirs"]')
    clerk.run("verify", workspace)


def test_a_finished_run_remembers_what_it_held(clerk, workspace):
    make_run(workspace / "a", "done", result="first", lost="x")
    clerk.sync(workspace)
    run = workspace / "completed/a"
    write(run / "run.json", {"status": "done", "title": "A state file may change"})
    for text in ("second", "third"):
        write(run / "result", text)
        clerk.sync(workspace)
    (run / "lost").unlink()
    assert sorted(item["code"] for item in clerk.sync(workspace)["findings"]) == [
        "changed-after-finish",
        "missing",
    ]
    assert (rows(run)["result"]["sha"], rows(run)["result"]["previous_sha"]) == (
        sha("third"),
        sha("first"),
    )
    assert "lost" in rows(run)
    write(run / "result", "first")
    write(run / "lost", "x")
    assert not clerk.sync(workspace)["findings"]


def test_verify_names_each_problem(clerk, workspace):
    run = make_run(workspace / "a", changed="1", missing="2", fine="3")
    clerk.sync(workspace)
    assert clerk.json("verify", workspace, code=0)["files"] == 4
    status = (run / "changed").stat()
    write(run / "changed", "9")
    os.utime(run / "changed", ns=(status.st_atime_ns, status.st_mtime_ns))
    (run / "missing").rename(run / "unlisted")
    problems = clerk.json("verify", workspace, code=1)["problems"]
    assert [(item["code"], os.path.basename(item["path"])) for item in problems] == [
        (name, name) for name in ("changed", "missing", "unlisted")
    ]
