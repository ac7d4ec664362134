"""The Python API: a front end for programs. Its public names are those that `slurmtui` exports."""
