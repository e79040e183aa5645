"""Triton kernels. Importing this package raises wherever they cannot run."""

import torch

from pcmamba.ops.gpu.hilbert import hilbert_codes
from pcmamba.ops.gpu.tiles import INTERPRETED


def _require_a_working_card() -> None:
    if not torch.cuda.is_available() or torch.version.cuda is None:
        raise RuntimeError("torch finds no NVIDIA GPU")
    if torch.cuda.get_device_capability() < (8, 0):
        raise RuntimeError(f"the {torch.cuda.get_device_name()} is below compute capability 8.0")
    # Only a launch shows that the C compiler, Python's headers, ptxas and the driver all work.
    cells = torch.zeros(1, 1, 3, dtype=torch.int64, device="cuda")
    hilbert_codes(cells, 1, cells.new_empty(1, 1))


if not INTERPRETED:
    _require_a_working_card()
