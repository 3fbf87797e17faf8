"""The reference path: transformers' own models with bitsandbytes layers and math attention.

It is the second opinion for golden checks, tests and the benchmark. It shares the engine's tensors, and none of
its maths.
"""
