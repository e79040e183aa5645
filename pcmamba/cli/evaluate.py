"""`pcm eval`."""

import shlex
from typing import Annotated, Any

from typer import Argument, Option

from pcmamba.cli import options
from pcmamba.errors import UsageError
from pcmamba.report import console

EXAMPLE = "pcm eval runs/mlgtm-small-terracotta --votes 10"


def command(
    runs: Annotated[
        list[str],
        Argument(
            metavar="RUN...",
            help="A run, a model file, a PointMamba .pth or `bundled`; several with --robustness.",
        ),
    ],
    data: options.Data = None,
    split: Annotated[
        str,
        Option(metavar="test|val|train|all", help="Test and all leave out what the weights saw."),
    ] = "test",
    votes: Annotated[
        int, Option(min=1, help="Also score the mean of this many resampled, rescaled passes.")
    ] = 1,
    corrupted: Annotated[
        bool, Option("--robustness", help="Score thinned, noisy and rotated clouds instead.")
    ] = False,
    batch_size: Annotated[
        int | None, Option(min=1, help="Clouds at a time.", show_default="16; 4 for fragments")
    ] = None,
    data_dir: options.DataDir = None,
    device: options.Device = None,
    devices: options.Devices = 1,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Score a trained model on samples that it has not seen."""
    if len(runs) > 1 and not corrupted:
        raise UsageError("Give one run at a time, or add --robustness to compare several.")
    if votes > 1 and corrupted:
        raise UsageError("--robustness does not vote. Leave out --votes.")
    from pcmamba import distributed

    shared: dict[str, Any] = {
        "data": data,
        "split": split,
        "batch_size": batch_size,
        "data_dir": data_dir,
        "device": device,
        "devices": devices,
        "backend": backend,
    }
    following = f"pcm classify FILE --model {shlex.quote(runs[0])}"
    if corrupted:
        from pcmamba.api.evaluation import robustness
        from pcmamba.report.robustness import show_robustness

        curves = robustness(runs, **shared)
        if distributed.is_writer():
            show_robustness(curves, as_json)
    else:
        from pcmamba.api.evaluation import evaluate
        from pcmamba.report.evaluation import show_evaluation

        result = evaluate(runs[0], votes=votes, **shared)
        if distributed.is_writer():
            show_evaluation(runs[0], result, as_json)
        if result.model.endswith(".pth") or hasattr(result, "linear"):  # not for `classify` yet
            following = f"pcm finetune MODEL --preset PRESET --from {shlex.quote(runs[0])}"
    if distributed.is_writer():
        console.notice(f"Next: {following}")
