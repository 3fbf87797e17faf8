"""The engine owns the device: queue, batching, caches, CUDA graphs and golden checks.

`service.Engine` is the way in. A request becomes prompts (`scoring`), which wait as a job (`jobs`) until the
`scheduler` cuts them into steps for the `runner`, on the `worker`'s thread.
"""
