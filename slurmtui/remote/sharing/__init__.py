"""One login for all of a user's slurmtui processes: one holds the connection, and the others borrow it."""
