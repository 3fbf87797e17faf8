"""The parts of a generated Robometer checkpoint. `benchmarks.generate` puts them together."""
