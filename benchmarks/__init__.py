"""Benchmarks. Each module lists its `GROUPS`; `python -m benchmarks` runs them."""
