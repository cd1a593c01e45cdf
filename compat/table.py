"""What became of each released name. To move or rename one, add a row; tests/test_compat.py says which are missing.

Paths leave out `runclerk.`. Where no row fits, because the arguments or the result changed, give the new code a
new name, write the old shape in adapters.py, and point a row at that.
"""

MODULES: dict[str, str] = {
    # Old module: the module that it now is. They are one object, so a patch of either is a patch of both.
    "cli.by_hand": "cli.edit_run",
    "daemon.answers": "daemon.control.requests",
    "daemon.by_hand": "commands.edit_run",
    "daemon.client": "daemon.control.client",
    "daemon.forked": "engine.forked",
    "daemon.history": "commands.log",
    "daemon.inotify": "daemon.watch.inotify",
    "daemon.installation": "commands.install",
    "daemon.queries": "commands.show",
    "daemon.reconciler": "engine.reconcile",
    "daemon.record": "engine.record",
    "daemon.roots": "engine.roots",
    "daemon.session": "commands.session",
    "daemon.settings": "engine.settings",
    "daemon.sweep": "engine.batch",
    "daemon.syncing": "commands.sync",
    "daemon.tended": "daemon.live_workspace",
    "daemon.watcher": "daemon.watch.watcher",
    "daemon.workspace": "engine.workspace",
    "layouts.grammars": "model.grammars",
    "layouts.markdown": "model.markdown",
    "layouts.visit": "model.context",
    "storage.places": "storage.app_paths",
    "storage.site": "storage.journal",
}

NAMES: dict[str, dict[str, str]] = {
    # Today's module: {a function, class or constant that it has lost: where that is now}
    "cli.look": {"log": "cli.log:log"},
    "cli.screens": {"run": "cli.show:run"},
    "commands.edit_run": {"fix": "commands.doctor:fix", "prune": "commands.prune:prune"},
    "commands.show": {
        "examine": "commands.doctor:examine",
        "runs": "commands.runs:runs",
        "verify": "commands.doctor:verify",
    },
    "daemon.control": {
        "ControlServer": "daemon.control.server:ControlServer",
        "Handler": "daemon.control.server:Handler",
        "log": "daemon.control.server:log",
    },
    "daemon.live_workspace": {
        "Machinery": "daemon.tasks:DaemonServices",
        "Tended": "daemon.live_workspace:LiveWorkspace",
        "WATCH_SYSCTL": "daemon.event_router:WATCH_SYSCTL",
        "log": "daemon.event_router:log",
    },
    "daemon.watch.watcher": {
        "Listener": "daemon.watch.protocol:Listener",
        "Watcher": "daemon.watch.protocol:Watcher",
    },
    "engine.reconcile": {
        "measure_quiet": "model.run:measure_quiet",
        "schedule_retry": "engine.retry:schedule_retry",
    },
    "engine.workspace": {"Surroundings": "engine.environment:Environment"},
    "handlers.compression": {"compress": "compat.adapters:compress", "restore": "compat.adapters:restore"},
    "handlers.events": {"clean": "compat.adapters:clean"},
    "handlers.manifest": {"update": "compat.adapters:update"},
    "handlers.relocation": {
        "STRAY_WINDOW": "handlers.strays:STRAY_WINDOW",
        "merge_strays": "handlers.strays:merge_strays",
        "report_collision": "handlers.collisions:report",
    },
    "layouts.base": {"Beside": "layouts.base:GroupedLayout", "Outline": "layouts.base:OverviewSpec"},
    "model.context": {
        "HALF_WRITTEN_GRACE": "model.reader:HALF_WRITTEN_GRACE",
        "Life": "model.state:Life",
        "Mode": "model.mode:Mode",
        "NARRATIVE": "model.run:NARRATIVE",
        "RunState": "model.state:RunState",
        "RunVisit": "model.context:RunContext",
        "Summary": "model.state:Summary",
        "Unparsed": "model.reader:Unparsed",
        "Visit": "model.context:PassContext",
        "words": "model.state:words",
    },
    "storage.app_paths": {"Places": "storage.app_paths:AppPaths"},
    "storage.cache": {"Result": "engine.forked:Result"},
    "storage.journal": {"Site": "storage.journal:JournaledFolder"},
    "storage.moves": {"delete_tree": "compat.adapters:delete_tree"},
}

MEMBERS: dict[str, dict[str, str]] = {
    # Today's class: {a method, field or attribute that it has lost: what to use}. That is a member ("live"), a member
    # of a member ("table.records"), or a function that takes the instance first ("engine.survey:survey").
    "commands.session:Session": {"around": "environment"},
    "daemon.tasks:DaemonServices": {"around": "environment"},
    "daemon.live_workspace:LiveWorkspace": {
        "claim": "ownership.claim",
        "last_compression": "compression.last",
        "lent": "ownership.lent",
        "lock_finding": "ownership.finding",
        "next_compression": "compression.next",
        "on_events_lost": "router.on_events_lost",
        "on_path_event": "router.on_path_event",
        "on_run_event": "router.on_run_event",
        "on_structure_event": "router.on_structure_event",
        "on_watch_failure": "router.on_watch_failure",
        "paused": "ownership.paused",
        "polling": "router.polling",
        "set_paused": "ownership.set_paused",
        "start_watching": "router.start",
        "watch_finding": "router.finding",
    },
    "daemon.service:Daemon": {
        "around": "environment",
        "is_paused": "pauses.is_paused",
        "longest_silence": "workers.longest_silence",
        "roots": "workspaces.roots",
        "tasks_done": "workers.tasks_done",
        "tended": "workspaces.live",
    },
    "engine.workspace:Workspace": {
        "around": "environment",
        "context": "settings_digest",
        "absorb": "compat.adapters:absorb",
        "cached_digests": "engine.outcomes:cached_digests",
        "load_records": "engine.outcomes:load_records",
        "namesakes": "table.namesakes",
        "open_run": "engine.contexts:open_run",
        "records": "table.records",
        "register": "table.register",
        "runs": "table.runs",
        "summaries": "table.summaries",
        "survey": "engine.survey:survey",
        "tend": "compat.adapters:tend",
        "visit": "engine.contexts:pass_context",
        "visit_run": "engine.contexts:run_context",
    },
    "layouts.base:Layout": {
        "describe": "default_row",
        "examine": "doctor_checks",
        "holds": "is_run_name",
        "polish": "update_generated_parts",
        "tend": "workspace_chores",
        "tend_run": "run_chores",
    },
    "model.mode:Mode": {"by_hand": "force_move", "glance": "skip_hashing", "hurry": "skip_waits", "patient": "live"},
    "model.reader:Reader": {"require_git_idle": "model.git_gate:require_idle"},
    "model.run:Run": {"perform": "compat.adapters:skip_write", "remember": "compat.adapters:skip_write"},
}

_VISIT = {"visit": "context"}
_PATIENCE = {"patience": "timeout"}
_MODE = MEMBERS["model.mode:Mode"]

KEYWORDS: dict[str, dict[str, str]] = {
    # Today's function or method: {old parameter: new parameter}. A method's row covers its overrides too.
    "commands.sync:sync_workspaces": {"hurry": "skip_waits"},
    "daemon.control.client:stop": _PATIENCE,
    "daemon.tasks:DaemonServices.__init__": {"around": "environment"},
    "daemon.live_workspace:LiveWorkspace.__init__": {"machinery": "services"},
    "daemon.ownership:Ownership.claim": _PATIENCE,
    "engine.retry:schedule_retry": _VISIT,
    "engine.workspace:Workspace.__init__": {"around": "environment"},
    "engine.workspace:Workspace.acquire": _PATIENCE,
    "handlers.overview:Overview.render": _VISIT,
    "handlers.overview:Overview.update": _VISIT,
    "layouts.base:Layout.doctor_checks": _VISIT,
    "layouts.base:Layout.note_actions": _VISIT,
    "layouts.base:Layout.prunable": _VISIT,
    "layouts.base:Layout.survey": _VISIT,
    "layouts.base:Layout.workspace_chores": _VISIT,
    "layouts.devloop_logs:Ledgers.check": _VISIT,
    "layouts.devloop_logs:finish_rolling": _VISIT,
    "layouts.devloop_logs:roll_stream_log": _VISIT,
    "layouts.harness_audit:finish_repair": _VISIT,
    "layouts.harness_audit:repair": _VISIT,
    "layouts.harness_derived:keep_derived_files": _VISIT,
    "model.mode:Mode.__new__": _MODE,
    "model.mode:Mode._replace": _MODE,
    "storage.locks:take": _PATIENCE,
    "storage.sidecar:Sidecar.acquire": _PATIENCE,
}
