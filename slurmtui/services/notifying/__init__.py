"""Telling the person what happened to their jobs while they were not looking."""
