"""The package, its structure and its published files."""

import re
import subprocess
import sys
import tomllib
import zipfile

import pytest
from support import REPOSITORY, Clerk, git, make_run, manifest_matches

from runclerk.layouts import registry
from runclerk.schemas import VERSION, publish
from runclerk.schemas.config_model import RootOptions


def test_no_handler_names_a_layout():
    names = "|".join(kind.name for kind in registry.BUILT_IN if kind.name != "plain")
    files = list((REPOSITORY / "handlers").rglob("*.py"))
    assert files
    assert [
        file.name
        for file in files
        if re.search(rf"(?i)\b({names})\b|layouts\.tools", file.read_text())
    ] == []


@pytest.mark.parametrize("name", publish.MODELS)
def test_the_published_schemas_match_the_models(name):
    assert (REPOSITORY / f"schemas/{name}.schema.json").read_text() == publish.render(name), (
        "run `make schemas`"
    )


def test_the_version_is_stated_once():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    assert project["project"]["version"] == VERSION


def test_every_source_folder_is_installed():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    listed = set(project["tool"]["setuptools"]["packages"])
    tops = {name.split(".")[1] for name in listed}
    folders = {
        file.parent.relative_to(REPOSITORY)
        for top in tops
        for file in (REPOSITORY / top).rglob("*")
        if file.suffix in (".py", ".toml")
    }
    names = {".".join(["runclerk", *folder.parts]) for folder in folders}
    assert names <= listed, "add the folder to `packages` in pyproject.toml"


def test_a_wheel_built_from_a_git_url_works_outside_the_checkout(tmp_path, workspace):
    if not git(REPOSITORY, "rev-parse", "HEAD", check=False):
        pytest.skip("this is not a git checkout")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "-w", tmp_path, f"git+file://{REPOSITORY}"], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()} == {
        "runclerk",
        f"runclerk-{VERSION}.dist-info",
    }
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    subprocess.run(
        [*pip, "--python", tmp_path / "venv/bin/python", "install", "--no-compile", wheel],
        check=True,
    )
    clerk, command = Clerk(tmp_path / "home"), [tmp_path / "venv/bin/runclerk"]
    run = make_run(workspace / "a")
    try:
        clerk.start(workspace, command=command)
        assert manifest_matches(run)
        assert (
            "Type=notify"
            in clerk.run("service", "print", "--manager", "systemd", command=command).stdout
        )
    finally:
        clerk.close()


def test_the_demo_tells_the_whole_story():
    output = subprocess.check_output([sys.executable, REPOSITORY / "docs/demo.py"], text=True)
    steps = "Status Restore Changes Manifest Events Overview Relocation Compression Eject"
    assert re.findall(r"^\d\. (\w+):", output, re.MULTILINE) == steps.split()
    for text in (
        "openspec",
        "which date format?",
        "[x] Send reminder 8",
        "- [ ] Send reminder 1",
        "finished: Login reminder",
        "out/test.log:5000",
        "all match",
    ):
        assert text in output


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in [*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            text = target.read_text() if anchor and target.exists() else ""
            headings = re.findall(r"(?m)^#+ (.*)", text.lower())
            anchors = {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_manual_has_every_setting():
    page = (REPOSITORY / "docs/settings.md").read_text()
    assert [key for key in RootOptions.model_fields if f"`{key}`" not in page] == []
