"""Benchmarks, and the helpers that they share with the system tests."""
