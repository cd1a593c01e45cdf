"""The control socket: its server, its requests and its client."""
