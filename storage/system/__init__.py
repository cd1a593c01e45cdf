"""What the operating system can tell: leases, processes, mounts and locks."""
