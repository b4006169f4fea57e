"""Benchmarks, run by hand. `python -m tests.benchmarks` compares golemd with its peers."""
