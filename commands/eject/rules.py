"""Takes a workspace's rules out of git's exclude files.

They are its part of the block, and the plain lines that the first release wrote.
"""

import os
from functools import partial

from runclerk.commands.eject.plan import Plan, Stage
from runclerk.git import exclude_file, repositories
from runclerk.git.exclude_file import Rules
from runclerk.git.repositories import Repository
from runclerk.layouts.tools.devloop.project_logs import STREAM
from runclerk.model.generated import MANIFESTS, OVERVIEWS


def _released_patterns(plan: Plan) -> set[str]:
    """Return the patterns that the first release would have added for what was done here."""
    actions = plan.evidence.actions
    packed = plan.packed | {each["path"] for each in actions if each["job"] == "compress"}
    patterns = {f"**/{repositories.literal(os.path.basename(path))}.gz" for path in packed}
    if plan.evidence.rolled:
        patterns.add(f"{STREAM}.*")
    if plan.evidence.of_kind("excluded"):
        names = {*MANIFESTS, *(f"{name}.gz" for name in plan.layout.outputs)}
        patterns |= {
            f"missions/*/{place}/*/{name}" for place in ("runs", "completed") for name in names
        }
        patterns |= set(OVERVIEWS)
    return patterns


def plan_rules(plan: Plan) -> None:
    """Add the steps that remove the workspace's exclude rules from each repository."""
    top = plan.top
    inner = {*plan.runs, *(os.path.dirname(path) or "." for path in plan.packed)}
    folders = {
        top.path,
        *(top.path_of(each) for each in inner if plan.packed or top.stat(f"{each}/.git")),
    }
    ignoring = set(filter(None, map(repositories.ignoring_repository_of, folders)))
    for repository in ignoring:
        with plan.guard("."):
            _plan_repository(plan, repository)


def _plan_repository(plan: Plan, repository: Repository) -> None:
    top = plan.top
    owner = repository.owner(plan.top.path)
    rules = exclude_file.rules_of(owner)
    base = max(top.path, repository.top, key=len)
    lines = set()
    for pattern in _released_patterns(plan):
        released_rule = repository.rule_for(base, pattern)
        if released_rule:
            lines.add(os.fsencode(released_rule))
    # Today's rule is in the block, so the same one outside is the user's.
    lines -= set(map(os.fsencode, rules.kept))
    has_lines = not lines.isdisjoint(exclude_file.users_text(owner.common_folder).splitlines())
    staying = [
        run
        for run in set(plan.runs) - plan.leftovers
        if plan.layout.in_completed(run) and run not in plan.homes
    ]
    places = [
        repository.rule_for(top.path, repositories.literal(run))
        for run in staying
        if base == top.path
    ]

    def guards_a_run_that_stays(rule: str) -> bool:
        starts = (("/".join(rule.split("/")[: place.count("/") + 1]), place) for place in places)
        return not rule.endswith(".gz") and any(exclude_file.covers(*pair) for pair in starts)

    needed = Rules(kept=frozenset(filter(guards_a_run_that_stays, rules.kept)))
    path = os.path.relpath(f"{owner.common_folder}/info/exclude", top.path)
    if needed.kept and not plan.is_blocked:
        plan.leave(
            path,
            "some of runclerk's rules in it keep ignored files of runs that stay out of commits",
        )
    if has_lines or rules != needed or exclude_file.is_unfinished(owner.common_folder):
        # A repository inside a run is about to move.
        stage = Stage.UNHIDE if base == top.path else Stage.RESTORE
        plan.add(
            stage,
            path,
            "without runclerk's rules",
            partial(exclude_file.update, owner, lambda _: needed, lines),
        )
