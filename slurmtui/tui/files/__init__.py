"""A job's files on screen."""
