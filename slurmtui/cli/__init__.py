"""The command line."""

import sys

from slurmtui import _NOT_ON_WINDOWS

# Here, so that it comes before any import of what only POSIX has.
if sys.platform == "win32":
    sys.exit(_NOT_ON_WINDOWS)
