"""Which device to run on, and in what precision."""

from functools import cache

import torch

from pcmamba.errors import UsageError
from pcmamba.progress import log


def choose_device(name: str | None = None) -> torch.device:
    """The named device, checked; or else CUDA if this torch can run on the card; or the CPU.

    Other accelerators, such as Apple's, have none of our kernels and lack operations that the
    models need.
    """
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() and _card_serves() else "cpu")
    if name.partition(":")[0] in ("mps", "xpu"):
        raise UsageError(
            f"--device {name}: not supported, as the models need operations that it lacks or "
            "gets wrong. Leave --device out: the CPU has kernels of its own."
        )
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cpu", *(f"cuda:{index}" for index in range(cards))]
    if name not in present and f"{name}:0" not in present:
        raise UsageError(f"--device {name}: not on this machine, which has {', '.join(present)}.")
    device = torch.device(name)
    if device.type == "cuda" and (fault := _card_fault(device)):
        raise UsageError(f"--device {name}: {fault}, or use --device cpu.")
    if device.index is not None:
        torch.cuda.set_device(device.index)
    return device


@cache
def _card_serves() -> bool:
    fault = _card_fault(torch.device("cuda"))
    if fault:
        log.warning(f"Running on the CPU: {fault}.")
    return not fault


def _card_fault(device: torch.device) -> str | None:
    """torch finds a card that is older than its builds, and fails only at the first launch."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return (
            f"torch {torch.__version__} cannot run on the GPU ({cause}). "
            "Free the card, or install a build of torch for it"
        )
    return None


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 products run in hardware. Emulated, they are slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
