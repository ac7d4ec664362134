"""Kubernetes Jobs, through the user's own kubectl."""
