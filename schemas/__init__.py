"""The shapes of data: settings, findings, and the files that agents write."""

VERSION = "0.2.0"
