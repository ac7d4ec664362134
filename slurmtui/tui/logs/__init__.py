"""A job's log on screen."""
