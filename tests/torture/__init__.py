"""Drives the real runclerk with concurrent writers and kills, and checks that nothing is lost."""
