"""The relocation job."""
