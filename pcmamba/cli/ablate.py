"""`pcm ablate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pcmamba.cli import options
from pcmamba.presets import preset_names
from pcmamba.report import console

EXAMPLE = "pcm ablate modules --model mlgtm-small --set epochs=5 --dry-run"


def command(
    study: Annotated[
        str | None,
        Argument(
            metavar="[STUDY]",
            help=f"{', '.join(preset_names('studies'))}, or a YAML file. Leave it out for a list.",
            autocompletion=options.completing(preset_names("studies")),
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            help="Such as manbo-small or mlgtm-small.",
            show_default="the paper's",
            autocompletion=options.completing(options.MODELS),
        ),
    ] = None,
    preset: Annotated[
        list[str] | None,
        Option(
            help="As for `pcm finetune`. Repeat it for one table over several.",
            show_default="the paper's",
            autocompletion=options.completing(options.PRESETS),
        ),
    ] = None,
    data: options.Data = None,
    seeds: Annotated[
        int | None, Option(min=1, help="Runs of each variant.", show_default="the study's")
    ] = None,
    minutes: Annotated[
        float | None,
        Option(help="Equal time: each run trains for this long."),
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="VARIANT", help="Keep this variant. Repeatable.")
    ] = None,
    settings: options.Overrides = None,
    pretrain_settings: Annotated[
        list[str] | None,
        Option(
            "--set-pretrain",
            metavar="KEY=VALUE",
            help="Like --set, for the pre-trainings alone. `--set start=scratch` skips them.",
        ),
    ] = None,
    split: Annotated[
        str, Option(metavar="test|val", help="Score on `val` when you are choosing settings.")
    ] = "test",
    out: Annotated[
        Path | None,
        Option(
            metavar="FOLDER",
            help="Studies here share their runs. The same command continues where it stopped.",
            show_default="./runs/studies",
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the variants and estimate the time. Write nothing.")
    ] = False,
    data_dir: options.DataDir = None,
    device: options.Device = None,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Compare variants of a model over seeds, beside the paper's figures."""
    from pcmamba.ablation.results import Comparison
    from pcmamba.api.ablation import ablate
    from pcmamba.report import ablation as report

    result = ablate(
        study,
        model=model,
        preset=preset,
        data=data,
        seeds=seeds,
        minutes=minutes,
        only=only,
        settings=settings,
        pretrain_settings=pretrain_settings,
        split=split,
        out=out,
        dry_run=dry_run,
        data_dir=data_dir,
        device=device,
        backend=backend,
    )
    if isinstance(result, list):
        report.show_studies(result, as_json)
        console.notice(f"Next: {EXAMPLE}")
        return
    results = result.results if isinstance(result, Comparison) else [result]
    if as_json:
        console.print_json(result.model_dump(mode="json"))
    else:
        for each in results:
            (report.show_costs if dry_run else report.show_scores)(each)
        if len(results) > 1 and not dry_run:
            console.print_table(*report.joint_table(results))
    if dry_run:
        console.notice("Wrote nothing. Next: the same command without --dry-run.")
        return
    if any(row.error for each in results for row in each.rows):
        raise Exit(1)
    console.notice("Next: the same command with more --seeds, or `pcm ablate` for other studies.")
