"""Reading and writing a host's files."""
