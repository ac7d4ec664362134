"""Reads and checks the config file, job files and pool files."""
