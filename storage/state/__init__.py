"""runclerk's own files in the state and cache folders."""
