"""Downloads started from the app."""
