"""The manifest job."""
