"""Measures the app in real terminals, beside its peers. See docs/performance.md."""
