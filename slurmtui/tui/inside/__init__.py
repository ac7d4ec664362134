"""Shells and ports of running jobs, in the app."""
