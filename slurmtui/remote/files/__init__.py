"""Reading a host's files."""
