"""Keeps worker jobs in step with a backlog."""
