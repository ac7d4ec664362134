"""The Nodes view."""
