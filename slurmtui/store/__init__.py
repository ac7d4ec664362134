"""What this machine remembers between runs."""
