"""Submitting and rerunning jobs, for the app, the commands and the API."""
