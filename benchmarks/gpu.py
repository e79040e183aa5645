"""Time the Triton kernels against the installed peers, and write the table.

    python benchmarks/gpu.py [--out gpu.md]

--smoke only checks this script: tiny sizes, and Triton's interpreter if there is no GPU.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from cases import HEADER, Case, Scan, measure, model_side, replayed, search_sides, sphere, versions
from timing import markdown_table

import pcmamba
from pcmamba.errors import PcmError


def scan_case(
    batch: int, length: int, dtype: torch.dtype, replay: bool, peer: str = "mamba-ssm"
) -> Case:
    channels = 768 if torch.cuda.is_available() else 8
    scan = Scan(batch, length, channels, dtype)
    # Each side gets the memory layout that it likes, so that neither pays for a transposition.
    sides = [scan.side("triton"), scan.side(peer, lay_out=lambda v: v.mT.contiguous().mT)]
    title = f"Scan, {batch} x {length} x {channels}, {str(dtype)[6:]}"
    tolerance = 1e-3 if dtype == torch.float32 else 3e-2
    if replay:
        return Case(f"{title}, replayed", tolerance, [replayed(side) for side in sides])
    return Case(title, tolerance, sides)


def search_case(batch: int, n: int, count: int, k: int) -> Case:
    title = f"Farthest points and neighbours, {batch} x {n}, {count} centres, k = {k}"
    return Case(title, 2e-2, search_sides("triton", sphere(batch, n), count, k))


def training_case(name: str, batch: int, n: int, **changes: object) -> Case:
    model, points = pcmamba.create_model(name, classes=40, **changes), sphere(batch, n)
    side = partial(model_side, model, points, training=True)
    sides = [replayed(side("triton", torch.bfloat16))]
    sides += [side("mamba-ssm", dtype) for dtype in (torch.float32, torch.bfloat16)]
    sides += [replayed(side("mamba-ssm", torch.bfloat16))]
    return Case(f"`{name}` training step, {batch} x {n}, bfloat16, replayed", 2e-2, sides, batch)


def inference_case(name: str, batch: int, n: int, dtype: torch.dtype, **changes: object) -> Case:
    model, points = pcmamba.create_model(name, classes=40, **changes), sphere(batch, n)
    sides = [model_side(model, points, way, dtype, False) for way in ("triton", "reference")]
    return Case(f"`{name}` inference, {batch} x {n}, {str(dtype)[6:]}", 2e-2, sides, batch)


def cases() -> Iterator[Case]:
    for batch, length in (32, 128), (32, 256), (32, 1024), (32, 4096), (2, 4096):
        yield scan_case(batch, length, torch.bfloat16, replay=True)
    yield scan_case(32, 256, torch.float32, replay=True)
    for length in 128, 256, 1024:
        yield scan_case(32, length, torch.bfloat16, replay=False)
    yield search_case(32, 2048, 128, 32)
    yield search_case(32, 1024, 512, 24)
    yield training_case("manbo", 32, 2048)
    for dtype in torch.bfloat16, torch.float32:
        yield inference_case("mlgtm", 256, 1024, dtype)


def smoke_cases() -> Iterator[Case]:
    yield scan_case(1, 6, torch.float32, True, "reference")
    yield search_case(2, 40, 4, 3)
    tiny = {"patches": 2, "patch_size": 2, "encoder_width": 8, "width": 12, "depth": 1, "head": [8]}
    yield training_case("manbo", 2, 8, **tiny)
    tiny = {"points": [8, 4], "widths": [8, 8], "part_widths": [8], "neighbours": 2, "head": [8]}
    yield inference_case("mlgtm", 1, 8, torch.bfloat16, **tiny)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("gpu.md"))
    parser.add_argument("--smoke", action="store_true")
    options = parser.parse_args()
    if torch.cuda.is_available():
        device, machine = "cuda", torch.cuda.get_device_name()
        timing = {"wait": torch.cuda.synchronize, "calls": 5, "seconds": 0.3}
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
