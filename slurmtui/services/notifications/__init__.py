"""Notifications: detecting events, wording them, and sending each once."""
