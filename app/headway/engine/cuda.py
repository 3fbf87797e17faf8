"""Everything that the engine asks of CUDA itself."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from headway.kernels.triton_ops import unsplit_cublas
from headway.models.backbone import Batch


class Cuda:
    def __init__(self, device: torch.device) -> None:
        """For the calling thread. All graphs of a device share one pool, since they run one at a time."""
        torch.cuda.set_device(device)
        self.device = device
        self._capturing, self._copying = torch.cuda.Stream(), torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        # Never dropped: destroying a graph can free the cuBLAS workspace that the others on its stream use.
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def renew(self) -> None:
        """Give back the memory that the reference path or a discarded runner held."""
        gc.collect()
        if not self._graphs:
            torch._C._cuda_clearCublasWorkspaces()  # Each thread and stream that multiplied keeps one.
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def warm(self, work: Callable[[], Tensor | None]) -> Tensor | None:
        """Run `work` as `capture` will, so that what it compiles or allocates once stays out of the graphs."""
        torch.cuda.synchronize()
        with unsplit_cublas(), torch.cuda.stream(self._capturing):
            result = work()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return result

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        with (
            unsplit_cublas(),
            torch.cuda.stream(self._capturing),  # A capture that fails does not leave its stream by itself.
            # Other threads may read memory statistics meanwhile.
            torch.cuda.graph(graph, self._pool, self._capturing, capture_error_mode="thread_local"),
        ):
            work()
        return graph.replay

    def upload(self, batch: Batch) -> Batch:
        """Copy on a second stream, beside the step that is still running."""
        computing = torch.cuda.current_stream()
        with torch.cuda.stream(self._copying):
            copies = {name: tensor.pin_memory().to(self.device, non_blocking=True) for name, tensor in batch.items()}
        computing.wait_stream(self._copying)
        for tensor in copies.values():
            tensor.record_stream(computing)
        return copies

    def download(self, tensor: Tensor) -> tuple[Tensor, torch.cuda.Event]:
        """A host copy, which is whole once the event has passed."""
        copy, event = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
        event.record()
        return copy, event

    def check(self) -> None:
        """Raises if an error has left the device unusable."""
        torch.cuda.synchronize()
