"""Copying files between a cluster and this machine."""
