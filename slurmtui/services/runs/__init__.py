"""Runs: what was launched, which jobs are its own, and bringing its results home."""
