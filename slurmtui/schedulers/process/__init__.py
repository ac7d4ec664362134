"""Jobs as plain processes, on a machine with no scheduler."""
