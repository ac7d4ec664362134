"""The schedulers: the commands that each one takes, and parsers for its output. Nothing here knows of SSH."""
