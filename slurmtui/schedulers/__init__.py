"""What a scheduler says. Nothing here knows of SSH."""
