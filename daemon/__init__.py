"""Settings, watcher, work queue, reconciler, scheduler and control socket."""
