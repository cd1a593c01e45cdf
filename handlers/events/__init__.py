"""The events job."""
