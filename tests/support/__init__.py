"""How tests use the product: as a command, and by pressing keys."""
