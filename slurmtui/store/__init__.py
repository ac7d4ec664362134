"""What this machine stores between runs of slurmtui."""
