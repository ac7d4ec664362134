"""The config file: its schema, its place and how it is read."""
