"""Finding, reading and following a job's log."""
