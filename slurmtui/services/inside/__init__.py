"""Getting inside a running job: a shell there, or one of its ports here."""
