"""The user service: its templates, its installer and the notify protocol."""
