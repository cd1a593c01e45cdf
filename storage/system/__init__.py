"""What the operating system knows: leases, processes, mounts and locks."""
