"""Benchmarks, and the generated checkpoints that they run on."""
