"""The Plot tab, and the links in a log."""
