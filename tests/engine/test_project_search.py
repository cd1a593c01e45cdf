"""What the search of a root finds, and what it leaves alone."""

import json
import os
import shutil

import pytest
from support import COMMAND, git, write
from support.layouts import found, octopus_run, plan, put, ralph_run

from runclerk.engine.config import config_file
from runclerk.engine.config.config_file import Root
from runclerk.engine.discovery import deep_search, walk
from runclerk.engine.discovery.followed_root import FollowedRoot
from runclerk.engine.discovery.search import RootSearch
from runclerk.layouts import registry
from runclerk.storage.state.app_paths import AppPaths

PLANNING = {".planning/a/task_plan.md": plan("pending")}
KEPT_AS_PLAIN = {".runclerk/workspace.json": {"version": 1, "layout": "plain"}}


@pytest.fixture
def code(tmp_path):
    (tmp_path / "code").mkdir()
    return tmp_path.resolve() / "code"


def project(folder, files=PLANNING):
    return put(folder, {"package.json": {}, **files})


def repository(folder):
    git(project(folder), "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "start")
    return folder


def search(path, layout="auto", held_projects=False, **keys):
    root = Root(str(path), layout, {}, **keys)
    return RootSearch(root, os.path.realpath(path), registry.recogniser(layout, ())).run(
        held_projects=held_projects
    )


def layouts(path, **keys):
    held = search(path, **keys).workspaces
    return {
        os.path.relpath(address, os.path.realpath(path)): each.layout
        for address, each in held.items()
    }


def notes(path, **keys):
    return [(each.code, os.path.relpath(each.path, path)) for each in search(path, **keys).findings]


def test_projects_are_found_at_any_depth_whatever_their_tool(code):
    project(code / "a/b/c/deep")
    project(code / "a/b/c/d/deeper")
    project(
        code / "spec",
        {"openspec/changes/x/tasks.md": "", "task_plan.md": plan("pending"), "runs/x/DONE": ""},
    )
    project(code / "mono/packages/api")
    project(code / "mono", {".runs/x/progress.md": ""})
    project(code / "build")
    put(code / "unmarked", PLANNING)
    ralph_run(project(code / "tools", {}) / ".workflow/ralph/task-a")
    octopus_run(code / "tools/.octopus/runs/a")
    assert layouts(code) == {
        "a/b/c/deep/.planning": "planning",
        "a/b/c/d/deeper/.planning": "planning",
        "build/.planning": "planning",
        "mono/.runs": "plain",
        "mono/packages/api/.planning": "planning",
        "spec/openspec": "openspec",
        "spec/runs": "plain",
        "spec/task_plan.md": "planning-root",
        "tools/.octopus/runs": "octopus",
        "tools/.workflow/ralph": "ralph",
        "unmarked/.planning": "planning",
    }
    assert layouts(code, layout="ralph") == {"tools/.workflow/ralph": "ralph"}
    assert notes(code) == [] and not any(each.is_given for each in search(code).workspaces.values())
    assert all(each.is_given for each in search(code / "spec").workspaces.values())


@pytest.mark.parametrize("how", ["inspected", "listed", "by git"])
def test_workspaces_are_found_wherever_they_lie_in_a_project(code, monkeypatch, how):
    mono = code / "github.com/org/mono"
    wanted = ["docs", "src/Api", "a/b/c/d/e/f", "packages/ignored", "packages/inner/lib"]
    wanted += ["src/notes", "scratch/deep/idea", "202612 work/a"]
    for place in (*wanted, "src/tests/x", "src/node_modules/x"):
        put(mono / place, PLANNING)
    put(mono, {".gitignore": "/packages/ignored/.planning\n", "packages/ignored/go.mod": ""})
    put(mono, {"src/.gitignore": "/notes/.planning\n", "scratch/.gitignore": "/deep\n/link\n"})
    (mono / "scratch/link").symlink_to(put(code.parent / "elsewhere/a", PLANNING).parent)
    git(mono, "init")
    git(mono, "add", "docs")
    git(mono / "packages/inner", "init")
    if how != "inspected":
        monkeypatch.setattr(walk, "MOST_IN_A_PROJECT", 1)
    if how == "by git":
        monkeypatch.setattr(deep_search, "BEFORE_ASKING_GIT", 1)
    assert set(layouts(code)) == {f"github.com/org/mono/{place}/.planning" for place in wanted}
    assert notes(code) == []


@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_search_that_ends_inside_a_project_says_so(code, monkeypatch, is_ignored):
    shop = put(project(code / "shop"), {"a/x/file": "", "b/file": ""})
    if is_ignored:
        git(put(shop, {".gitignore": "/a\n/b\n"}), "init")
        monkeypatch.setattr(deep_search, "BEFORE_ASKING_GIT", 1)
    monkeypatch.setattr(walk, "MOST_IN_A_PROJECT", 1)
    monkeypatch.setattr(deep_search, "MOST_WITHOUT_GIT", 2)
    assert notes(code) == [("unsearched", "shop")]


def test_dependencies_samples_and_the_insides_of_runs_are_not_entered(code):
    shop = project(code / "shop", {"runs/a/DONE": ""})
    hidden = (".cache/x", "node_modules/x", "vendor/x")
    for path in (
        *hidden,
        *(f"shop/{each}" for each in (*hidden, "tests/fixtures", "examples/x", "runs/a")),
    ):
        project(code / path)
    put(shop, {"notes/task_plan.md": plan("pending"), "ml/runs/a/progress.md": ""})
    assert layouts(code) == {"shop/runs": "plain"}


@pytest.mark.parametrize(
    "files",
    [
        {"src/main.py": ""},
        {"src/progress.md": "", "notes/progress.md": ""},
        {"Makefile": "", "app/main.c": ""},
        {"runs/Jan01_12-00/events.out.tfevents.1": ""},
        {"go.mod": "", "runs/Jan01_12-00/events.out.tfevents.1": "", "src/a/run.json": {}},
        {"shop/src/main.py": "", "blog/index.html": ""},
        {"shop/go.mod": "", "shop/progress.md": "", "notes/progress.md": ""},
        {"client/progress.md": "", "client/2026/shop/go.mod": ""},
        {**KEPT_AS_PLAIN, "src/main.py": "", "src/index.json": {}},
        {**KEPT_AS_PLAIN, "shop/.git/HEAD": "", "shop/progress.md": ""},
    ],
    ids=lambda files: "+".join(files),
)
def test_what_only_looks_like_runs_is_no_workspace(code, files):
    contents = search(put(code, files))
    (finding,) = contents.findings
    assert not contents.workspaces and finding.code == "no-workspace"
    assert ("--layout" in finding.fix) == (
        "shop/.git/HEAD" in files
    )  # Only where it had been kept as plain.


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"a/out.log": "", "b/task_plan.md": ""},
        {"Makefile": "", "a/progress.md": "", "a/src/main.py": ""},
        {"a/run.json": {}, "a/out/site/package.json": {}},
        {**KEPT_AS_PLAIN, "a/progress.md": "", "a/out/package.json": {}},
    ],
    ids=lambda files: "+".join(files),
)
def test_a_named_folder_of_runs_is_still_plain(code, files):
    assert layouts(put(code, files)) == {".": "plain"}


def test_a_root_that_has_lost_its_projects_does_not_become_plain(code):
    write(code / "notes/todo.txt")
    assert layouts(code, held_projects=True) == {} and notes(code, held_projects=True) == []
    project(code / "shop")
    assert layouts(code, exclude=("shop",)) == {} and notes(code, exclude=("shop",)) == []


def test_worktrees_are_found_wherever_they_are(code, tmp_path):
    shop = repository(code / "shop")
    places = ("shop/.claude/worktrees/x", "shop-beside", "../far/away", "../gone")
    for place in places:
        git(shop, "worktree", "add", "--detach", code / place)
    shutil.rmtree(tmp_path / "gone")
    assert (
        set(layouts(code)) == {f"{place}/.planning" for place in ("shop", *places[:3])}
        and notes(code) == []
    )
    assert [address for address, each in search(shop).workspaces.items() if each.is_given] == [
        f"{shop}/.planning"
    ]
    assert not any(each.is_given for each in search(code / "shop-beside").workspaces.values())
    git(shop, "worktree", "add", "--detach", ".planning/a/checkout")
    assert len(layouts(code)) == 4
    assert list(layouts(code, worktrees=False)) == ["shop/.planning"]
    assert layouts(code, exclude=("/shop/",)) == {}
    assert len(layouts(code, exclude=(f"{tmp_path.resolve()}/far", "*-beside"))) == 2
    assert list(
        layouts(shutil.copytree(shop, tmp_path / "copy", ignore=lambda *_: [".claude"]))
    ) == [".planning"]

    git(tmp_path, "clone", "--bare", shop, "store/shop.git")
    git(tmp_path / "store/shop.git", "worktree", "add", tmp_path / "of-bare")
    assert list(layouts(tmp_path.resolve() / "store")) == ["../of-bare/.planning"]


def test_a_project_can_be_put_in_its_roots_exclude(clerk, code):
    for name in ("shop [1]", "blog", "old/a", "old/b"):
        project(code / name)
    text = f'[defaults]\nexclude = ["old/a"]\n\n# Mine\n[[roots]]\npath = "{code}"  # All of it\n'
    config = write(clerk.home / "config.toml", text)
    for expected in ([str(code)], []):
        assert config_file.exclude_project(clerk.places, str(code / "shop [1]")) == expected
    assert config.read_text().startswith(text)
    loaded = config_file.load(clerk.places)

    def below(path):
        root = loaded.root_for(str(path))
        return set(layouts(path, exclude=root.exclude, exclude_base=root.exclude_base))

    assert below(code) == {"blog/.planning", "old/b/.planning"}
    assert below(code / "old") == {"b/.planning"}
    assert below(code / "shop [1]") == {".planning"}


def test_a_linked_workspace_is_reported_and_has_its_layout_once_added(code, tmp_path):
    shop = project(code / "shop", {})
    put(
        tmp_path,
        {
            "store/a/task_plan.md": plan("pending"),
            "specs/changes/x/tasks.md": "",
            "boards/a/events": "",
        },
    )
    for name, target in {
        ".planning": "store",
        "openspec": "specs",
        "runs": "boards",
        ".harness": "nowhere",
    }.items():
        (shop / name).symlink_to(tmp_path / target)
    assert layouts(code) == {}
    assert sorted(notes(code)) == [
        ("linked-workspace", "shop/.planning"),
        ("linked-workspace", "shop/openspec"),
    ]
    assert layouts(shop / ".planning") == {".": "planning"} and layouts(shop / "openspec") == {
        ".": "openspec"
    }


def test_loops_odd_files_and_large_trees_cost_a_note_at_most(code, monkeypatch):
    project(code / "shop")
    (code / "loop").symlink_to(code)
    project(code / "odd", {**PLANNING, ".git": b"gitdir: \0\xff"})
    (code / "odd/runs").symlink_to("runs")
    os.mkfifo(project(code / "pipe") / ".git")
    for number in range(40):
        (code / f"large/{number % 2}/{number}").mkdir(parents=True)
    monkeypatch.setattr(walk, "MOST_FOLDERS", 20)
    assert set(layouts(code)) == {"shop/.planning", "odd/.planning", "pipe/.planning"}
    assert notes(code) == [("unsearched", "large/0")]


def test_a_closed_folder_costs_a_note_and_hides_nothing_else(clerk, code):
    closed = [code / name for name in ("tasks", "shop/runs", "shop/data", "blog/.planning")]
    project(code / "shop"), project(code / "blog")
    for folder in closed:
        folder.mkdir(exist_ok=True)
        folder.chmod(0)
    without_powers = (
        ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    )
    if without_powers and not shutil.which("setpriv"):
        pytest.skip("root can read anything, and there is no setpriv to stop that")
    report = json.loads(
        clerk.run("sync", code, "--json", command=[*without_powers, *COMMAND]).stdout
    )
    for folder in closed:
        folder.chmod(0o755)
    assert [entry["path"] for entry in report["workspaces"]] == [f"{code}/shop/.planning"]
    expected = [
        ("permission-denied", "blog/.planning"),
        ("unsearched", "shop"),
        ("unsearched", "tasks"),
    ]
    assert found(report["findings"], code) == expected


def test_a_later_search_notices_each_kind_of_change(code):
    shop = project(
        code / "shop",
        {"runs/a/out": "", "openspec/project.md": "", "prd.json": "", ".planning/a/x": ""},
    )
    followed = FollowedRoot(Root(str(code), "auto", {}), (), AppPaths.find())
    followed.refresh()
    changes = [
        ({"runs/a/progress.md": ""}, "runs", "plain"),
        ({"openspec/changes/x/tasks.md": ""}, "openspec", "openspec"),
        ({"prd.json": {"branchName": "a", "userStories": []}}, "prd.json", "ralph-loop"),
        ({".planning/ROADMAP.md": "", ".planning/STATE.md": ""}, ".planning", "gsd"),
    ]
    for files, address, layout in changes:
        assert followed.workspaces.get(f"{shop}/{address}") != layout
        put(shop, files)
        followed.refresh()
        assert followed.workspaces[f"{shop}/{address}"] == layout
