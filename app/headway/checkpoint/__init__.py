"""Stored tensors: finding them, reading them lazily, and installing them into a skeleton."""
