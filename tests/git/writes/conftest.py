"""These tests call the code that writes directly."""

from support.storage_fixtures import *  # noqa: F403
