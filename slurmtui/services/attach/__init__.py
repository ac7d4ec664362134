"""Attaching to a running job: a shell in it, or one of its ports."""
