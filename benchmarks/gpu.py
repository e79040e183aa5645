"""Time the Triton kernels against the installed peers, and write the table.

    python benchmarks/gpu.py [--out gpu.md]

--smoke only checks this script: tiny sizes, and Triton's interpreter if there is no GPU.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from cases import HEADER, Case, Scan, measure, model_side, search_sides, sphere, versions
from timing import markdown_table

import pcmamba
from pcmamba.errors import PcmError


def scan_case(
    batch: int, length: int, channels: int, dtype: torch.dtype, peer: str = "mamba-ssm"
) -> Case:
    scan = Scan(batch, length, channels, dtype)
    # Each side gets the memory layout that it likes, so that neither pays for a transposition.
    sides = [scan.side("triton"), scan.side(peer, lay_out=lambda v: v.mT.contiguous().mT)]
    title = f"Scan, forward and backward, {batch} x {length} x {channels}, {str(dtype)[6:]}"
    return Case(title, 1e-3 if dtype == torch.float32 else 3e-2, sides)


def search_case(batch: int, n: int, count: int, k: int) -> Case:
    title = f"Farthest points and neighbours, {batch} x {n}, {count} centres, k = {k}"
    return Case(title, 2e-2, search_sides("triton", sphere(batch, n), count, k))


def model_case(name: str, batch: int, n: int, training: bool, **changes: object) -> Case:
    model, points = pcmamba.create_model(name, classes=40, **changes), sphere(batch, n)
    peers = [("mamba-ssm", dtype) for dtype in (torch.float32, torch.bfloat16) if training]
    ways = [("triton", torch.bfloat16), *peers, ("reference", torch.bfloat16)]
    title = f"{name} {'training step' if training else 'inference'}, {batch} x {n}, bfloat16, eager"
    return Case(title, 2e-2, [model_side(model, points, *way, training) for way in ways], batch)


def cases() -> Iterator[Case]:
    sizes = [(32, length) for length in (128, 256, 1024, 4096)] + [(2, 4096)]
    for dtype in torch.float32, torch.bfloat16:
        for batch, length in sizes:
            yield scan_case(batch, length, 768, dtype)
    yield search_case(32, 2048, 128, 32)
    yield search_case(32, 1024, 512, 24)
    yield model_case("manbo", 32, 2048, training=True)
    yield model_case("mlgtm", 256, 1024, training=False)


def smoke_cases() -> Iterator[Case]:
    yield scan_case(1, 6, 8, torch.float32, "reference")
    yield search_case(2, 40, 4, 3)
    tiny = {"patches": 2, "patch_size": 2, "encoder_width": 8, "width": 12, "depth": 1, "head": [8]}
    yield model_case("manbo", 2, 8, training=True, **tiny)
    tiny = {"points": [8, 4], "widths": [8, 8], "part_widths": [8], "neighbours": 2, "head": [8]}
    yield model_case("mlgtm", 1, 8, training=False, **tiny)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("gpu.md"))
    parser.add_argument("--smoke", action="store_true")
    options = parser.parse_args()
    if torch.cuda.is_available():
        device, machine = "cuda", torch.cuda.get_device_name()
        timing = {"wait": torch.cuda.synchronize, "calls": 10}
    elif options.smoke:
        os.environ["TRITON_INTERPRET"] = "1"
        device, machine = "cpu", "Triton's interpreter: these times mean nothing"
        timing = {"seconds": 0, "warm_up": 0}
    else:
        raise PcmError("torch finds no GPU. Add --smoke to check this script without one.")

    caption = f"{machine}; {versions('torch', 'triton')}.\n\n"
    torch.manual_seed(0)
    upcoming, rows, failed = smoke_cases() if options.smoke else cases(), [], []
    while True:
        with torch.device(device):  # while building only: it slows every torch call
            case = next(upcoming, None)
        if case is None:
            break
        print(case.title, file=sys.stderr)
        try:
            rows += measure(case, **timing)
        except Exception as error:  # the other cases still say something
            failed.append(f"- {case.title}: {type(error).__name__}: {error}\n")
        options.out.write_text(caption + markdown_table(HEADER, rows), encoding="utf-8")
    print(options.out.read_text(encoding="utf-8"))
    if failed:
        raise PcmError(f"These cases failed:\n{''.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except PcmError as error:
        sys.exit(str(error))
