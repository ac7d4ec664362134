"""Logging in over SSH, wherever the user's `ssh` does."""
