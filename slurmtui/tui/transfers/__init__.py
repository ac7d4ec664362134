"""Transfers started from the app."""
