"""Exponential back-off."""


def backoff(failures: int, first: float, longest: float) -> float:
    """Returns the seconds to wait after so many failures in a row: `first`, doubling up to `longest`."""
    return min(first * (1 << min(failures - 1, 30)), longest) if failures > 0 else 0
