"""Joins the agents that the clients' files tell of to the runs that they work on."""
