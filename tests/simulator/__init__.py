"""The deterministic simulator's helpers."""
