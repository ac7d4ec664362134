"""How a machine is reached. Nothing here knows of jobs."""
