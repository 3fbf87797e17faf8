"""The ops under every forward: `torch_ops` in plain torch, and `triton_ops` for CUDA."""
