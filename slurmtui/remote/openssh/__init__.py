"""Logging in with the system's `ssh`, and running commands through a ControlMaster."""
