"""`pcm embed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pcmamba.cli import options
from pcmamba.report import console

EXAMPLE = "pcm embed runs/crm --data modelnet40 --split test --out features.npz"


def command(
    run: Annotated[str, Argument(metavar="RUN", help="A run, a model file or `bundled`.")],
    out: Annotated[Path, Option(metavar="FILE.npz", help="Gets `features`, `ids` and `labels`.")],
    paths: Annotated[
        list[Path] | None, Argument(metavar="[FILE_OR_FOLDER]...", help="Scans; or use --data.")
    ] = None,
    data: options.Data = None,
    split: Annotated[
        str | None, Option(help="Of --data: train, val, test or all.", show_default="all")
    ] = None,
    data_dir: options.DataDir = None,
    device: options.Device = None,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Write a model's feature vector for each scan or sample."""
    from pcmamba.api.embed import embed

    found = embed(
        run,
        paths,
        data=data,
        split=split,
        out=out,
        data_dir=data_dir,
        device=device,
        backend=backend,
    )
    samples, width = found.features.shape
    if as_json:
        console.print_json(
            {"out": str(out), "samples": samples, "width": width, "errors": found.errors}
        )
    console.notice(f"Wrote {samples:,} vectors of {width} numbers to {out}.")
    if found.errors:
        raise Exit(1)
