"""Records work on a CUDA device as graphs."""

import warnings
from collections.abc import Callable

import torch

Work = Callable[[], object]


class Recorder:
    """Its graphs share their scratch memory, so they must run one at a time and keep no results in it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)

    def record(self, work: Work) -> Work:
        """Returns what replays `work`. It runs `work` first, so that compiling and set-up stay out of the graph."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        # Unlike `torch.cuda.graph`, this puts the thread's stream back when a capture fails.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            try:
                work()
                if count_syncs(work):  # as where a mixture of experts counts its tokens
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
    """Runs `work`, and counts the times that torch waits for the device."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return sum("called a synchronizing" in str(warning.message) for warning in caught)
