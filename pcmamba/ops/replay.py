"""CUDA graphs: a step's thousands of small kernels, launched by one call."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

REHEARSALS = 2  # plain calls before the recording: they compile kernels and make lasting state


@dataclass(frozen=True)
class _Recording[R]:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor | None]
    result: R


class Replayed[R]:
    """`work`, recorded once for each set of shapes. A call overwrites the last one's result.

    Its Python does not run again. So all that varies must be in tensors on the card, random
    numbers too, and it must never wait for a value.
    """

    def __init__(self, work: Callable[..., R], device: torch.device) -> None:
        self.work, self.device = work, device
        self.stream = torch.cuda.Stream(device)
        self.calls: Counter[tuple] = Counter()
        self.recordings: dict[tuple, _Recording[R]] = {}

    def __call__(self, *inputs: Tensor | None) -> R:
        shapes = tuple(None if each is None else each.shape for each in inputs)
        self.calls[shapes] += 1
        if self.calls[shapes] <= REHEARSALS:
            return self._rehearse(inputs)
        if shapes not in self.recordings:
            self.recordings[shapes] = self._record(inputs)
        recording = self.recordings[shapes]
        for held, given in zip(recording.inputs, inputs):
            if held is not None and given is not None:
                held.copy_(given)
        recording.graph.replay()
        return recording.result

    def _rehearse(self, inputs: tuple[Tensor | None, ...]) -> R:
        """On the recording's stream, as autograd and cuBLAS remember where they first ran."""
        current = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(current)
        with torch.cuda.stream(self.stream):
            result = self.work(*inputs)
        current.wait_stream(self.stream)
        return result

    def _record(self, inputs: tuple[Tensor | None, ...]) -> _Recording[R]:
        held = [None if each is None else each.clone() for each in inputs]
        graph = torch.cuda.CUDAGraph()
        # Recordings take turns, so they can share their memory.
        pool = next((earlier.graph.pool() for earlier in self.recordings.values()), None)
        with torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local"):
            result = self.work(*held)
        return _Recording(graph, held, result)
