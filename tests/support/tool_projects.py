"""A small project for each observed tool, in forms that public repositories have, and the runs that
it holds.
"""

from support import git
from support.layouts import OUTPUT, plan, put

PRD = {
    "branchName": "ralph/cart",
    "description": "A cart",
    "userStories": [{"passes": True}, {"passes": False}],
}
PHASES = ".planning/phases"

FILES = {
    "openspec": {
        "openspec/changes/add-cart/proposal.md": "\ufeff# Change: Add a cart\r\n\r\n## Why\r\n",
        "openspec/changes/add-cart/tasks.md": (
            "\ufeff- [x] a\r\n  1. [X] b\r\n+ [~] c\r\n2) [] d\r\n- [ x ] e\r\n```\r\n"
            "- [ ] f\r\n```\r\n"
            "- [WIP] no\r\n- [1](./no)\r\n"
        ),
        "openspec/changes/fix-tax/proposal.md": "# Proposal\n",
        "openspec/changes/fix-tax/tasks.md": "- [x] a\n",
        "openspec/changes/idea/proposal.md": "## Why\n",
        "openspec/changes/own/.openspec.yaml": "schema: split\n",
        "openspec/changes/own/steps/api/tasks.md": "- [x] a\n",
        "openspec/changes/own/steps/web/tasks.md": "- [ ] b\n",
        "openspec/changes/archive/2026-01-02-fix-tax/tasks.md": "- [ ] a\n",
        "openspec/schemas/split/schema.yaml": (
            "name: split\nversion: 1\nartifacts:\n"
            "  - {id: steps, generates: 'steps/**/tasks.md', description: d, template: "
            "t.md, requires: []}\n"
            "apply: {requires: [steps], tracks: 'steps/**/tasks.md'}\n"
        ),
    },
    "spec-kit": {
        ".specify/memory/constitution.md": "# Rules\n",
        "specs/001-cart/spec.md": "# Feature Specification: A cart\n\n**Status**: Draft\n",
        "specs/001-cart/tasks.md": (
            "- [P] is parallel\n- [X] T001 a\n- [x] **T002** [P] b\n- [x] All are small\n"
        ),
        "specs/001-cart/checklists/requirements.md": "- [ ] T001 c\n",
        "specs/001-tax/spec.md": "# Feature Specification: [FEATURE NAME]\n",
        "specs/001-tax/tasks.md": "- [x] a\n- [ ] b\n",
        "specs/20260102-030405-search/spec.md": "# Search\n",
        "specs/contracts/api.yaml": "",
    },
    "kiro": {
        ".kiro/specs/cart/tasks.md": "- [x] 1. a\n  - [x] 1.1 b\n  - [ ]* 1.2 c\n  - [x]* 1.3 d\n",
        ".kiro/specs/tax/tasks.md": "- [x] 1. a\n- [~] 2. b\n- [-] 3. c\n",
    },
    "gsd": {
        ".planning/PROJECT.md": "# Shop\n",
        ".planning/ROADMAP.md": "# Roadmap\n",
        ".planning/research/STACK.md": "",
        **{f"{PHASES}/01-the-cart/01-01-{kind}.md": "" for kind in ("PLAN", "SUMMARY")},
        f"{PHASES}/01-the-cart/01-VERIFICATION.md": (
            "---\nstatus: passed\n---\nstatus: failed before\n"
        ),
        **{
            f"{PHASES}/02-tax/02-{name}.md": ""
            for name in ("01-PLAN", "01-SUMMARY", "02-PLAN", "SUMMARY")
        },
        f"{PHASES}/02-tax/02-03-PLAN.md": "---\nstatus: superseded\n---\n",
        **{f"{PHASES}/02.1-search/plans/{kind}-01-index.md": "" for kind in ("PLAN", "SUMMARY")},
        f"{PHASES}/02.1-search/02.1-VERIFICATION.md": "---\r\nstatus: human_needed\r\n---\r\n",
        f"{PHASES}/03-later/.gitkeep": "",
        ".planning/quick/260102-a1b-fix-lid/260102-a1b-SUMMARY.md": "",
        ".planning/milestones/v1.0-phases/01-start/01-01-PLAN.md": "",
    },
    "conductor": {
        "conductor/index.md": "# Context\n",
        "conductor/tracks.md": (
            "# Tracks\n\n- [x] **Track: A [new] cart** (done)\n"
            "  *Link: [./tracks/cart_1/](./tracks/cart_1/)*\n\n"
            "## [~] Track: Tax\n- [x] a step\n\n<!-- ## [x] Track: Old tracks/tax_2 -->\n"
            "## [~] Track: Sales tax\n"
            "*Link: "
            "[./conductor/tracks/tax_2/index.md](./conductor/tracks/tax_2/index.md)*\n"
            "| Status | Track ID | Title |\n| `[ ]` | search_3 | Search |\n"
        ),
        "conductor/tracks/cart_1/plan.md": "- [x] Task: a 9a8b7c6\n- [x] Task: b\n",
        "conductor/tracks/cart_1/metadata.json": {"status": "new"},
        "conductor/tracks/tax_2/plan.md": "- [x] Task: a\n    - [x] b\n",
        "conductor/tracks/search_3/plan.md": "- [~] Task: a\n",
        "conductor/tracks/unlisted_4/plan.md": "# Implementation Plan: Login\n- [x] Task: a\n",
        "conductor/archive/start_0/metadata.json": {"status": "new"},
    },
    "ralph-loop": {
        "prd.json": PRD,
        "progress.txt": "Began\n",
        "archive/2026-01-02-tax/prd.json": PRD,
        "archive/photos/cat.jpg": "",
    },
    "ralph-claude-code": {
        ".ralph/fix_plan.md": (
            "## Now\n- [x] a\n## Optional\n- [ ] b\n### More\n- [ ] c\n- [x] d\n## Next\n- [x] e\n"
        ),
        ".ralph/status.json": {"status": "success", "last_action": "completed"},
        **{f".ralph/logs/claude_output_{number}.log": OUTPUT for number in range(5)},
        ".ralph/logs/ralph.log": OUTPUT,
    },
    "planning": {"task_plan.md": plan("complete", "in_progress"), "progress.md": "# Log\n"},
}

RUNS = {
    "openspec": {
        "add-cart": ("Add a cart", (3, 6), False),
        "fix-tax": ("fix-tax", (1, 1), True),
        "idea": ("idea", None, False),
        "own": ("own", (1, 2), False),
        "2026-01-02-fix-tax": ("2026-01-02-fix-tax", (0, 1), True),
    },
    "spec-kit": {
        "001-cart": ("A cart", (2, 2), True),
        "001-tax": ("001-tax", (1, 2), False),
        "20260102-030405-search": ("Search", None, False),
    },
    "kiro": {"cart": ("cart", (2, 2), True), "tax": ("tax", (1, 3), False)},
    "gsd": {
        "01-the-cart": ("the cart", (1, 1), True),
        "02-tax": ("tax", (1, 2), False),
        "02.1-search": ("search", (1, 1), False),
        "03-later": ("later", None, False),
        "260102-a1b-fix-lid": ("fix lid", None, True),
        "01-start": ("start", (0, 1), True),
    },
    "conductor": {
        "cart_1": ("A [new] cart", (2, 2), True),
        "tax_2": ("Sales tax", (2, 2), False),
        "search_3": ("Search", (0, 1), False),
        "unlisted_4": ("Login", (1, 1), True),
        "start_0": ("start_0", None, True),
    },
    "ralph-loop": {
        "shop": ("A cart", (1, 2), False),
        "2026-01-02-tax": ("2026-01-02-tax", None, True),
    },
    "ralph-claude-code": {".ralph": ("shop", (3, 3), False)},
    "planning": {"shop": ("Dark mode", (1, 2), False)},
}
"""Title, progress and whether it is finished, by id."""


def project_with(parent, *tools):
    """A git repository named shop."""
    project = put(parent.resolve() / "shop", {"src/main.py": "", "package.json": {}})
    for tool in tools:
        put(project, FILES[tool])
    git(project, "init")
    return project


def facts(rows):
    found = {}
    for row in rows:
        progress = row["progress"] and (row["progress"]["done"], row["progress"]["total"])
        found.setdefault(row["layout"], {})[row["id"]] = row["title"], progress, row["finished"]
    return found
