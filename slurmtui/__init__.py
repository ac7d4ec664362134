"""One live grid of your jobs on every cluster, with their logs and files."""

__version__ = "0.1.0"
