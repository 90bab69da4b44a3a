"""CUDA graph capture."""

import warnings
from collections.abc import Callable

import torch

Work = Callable[[], object]


class Recorder:
    """Captures graphs into one memory pool, so they must run one at a time and write their results outside it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)

    def record(self, work: Work, may_sync: bool = False) -> Work:
        """Captures `work` and returns its replay function. A warm-up run keeps compilation out of the graph.

        With `may_sync`, the capture is tried although the warm-up waits for the device.
        """
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        # Unlike `torch.cuda.graph`, this restores the thread's current stream if the capture fails.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            try:
                work()
                if count_syncs(work) and not may_sync:
                    raise RuntimeError("the model waits for the device within a pass")
            finally:
                self._stream.synchronize()
            torch.cuda.empty_cache()  # during a capture, torch cannot free memory to make room
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        return graph.replay


def count_syncs(work: Work) -> int:
    """Runs `work`, and returns the number of host-device syncs that it caused."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return sum("called a synchronizing" in str(warning.message) for warning in caught)
