"""The layouts: where each tool's runs are, what state they are in, and what is allowed."""
