"""Pools of workers that follow a backlog."""
