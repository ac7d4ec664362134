"""Measures the app in real terminals, beside its peers. See docs/benchmarks.md."""
