"""Bytes to frames: decoding, sampling and resizing."""
