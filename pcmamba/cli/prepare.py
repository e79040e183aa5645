"""`pcm prepare`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from pcmamba.cli import options
from pcmamba.datasets.kinds import KINDS, SCANOBJECTNN_VARIANTS
from pcmamba.datasets.sources.locate import some_of
from pcmamba.report import console

if TYPE_CHECKING:
    from pcmamba.datasets.summary import Preparation

EXAMPLE = "pcm prepare terracotta ./scans"
COPIES_SHOWN = 10
PRESETS = {
    "terracotta": "terracotta",
    "figures": "statues",
    "synthetic": "synthetic",
    "modelnet-fewshot": "few-shot",
    "eth": "eth",
}


def command(
    kind: Annotated[
        str,
        Argument(
            metavar="KIND", help=", ".join(KINDS) + ".", autocompletion=options.completing(KINDS)
        ),
    ],
    source: Annotated[
        Path | None,
        Argument(
            metavar="[SOURCE]", help="A folder, a catalogue, an .npz, or a zip or tar archive."
        ),
    ] = None,
    name: Annotated[str | None, Option(help="The set's name.", show_default="its kind")] = None,
    up: Annotated[
        str | None,
        Option(metavar="x|y|z", help="folder, arrays: the source's up axis.", show_default="y"),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(
            help="Of a CSV catalogue and of the names in an archive, such as gbk or cp1252.",
            show_default="utf-8",
        ),
    ] = None,
    file_column: Annotated[
        str | None, Option(metavar="HEADING", help="The catalogue's column of file names.")
    ] = None,
    label_column: Annotated[
        str | None, Option(metavar="HEADING", help="The catalogue's column of labels.")
    ] = None,
    statue_column: Annotated[
        str | None, Option(metavar="HEADING", help="The catalogue's column of statues, or none.")
    ] = None,
    variant: Annotated[
        str | None,
        Option(
            help=f"scanobjectnn: {', '.join(SCANOBJECTNN_VARIANTS)}.",
            show_default=SCANOBJECTNN_VARIANTS[-1],
        ),
    ] = None,
    figures: Annotated[
        int | None, Option(help="synthetic, figures: figures to make up.", show_default="200; none")
    ] = None,
    pieces: Annotated[
        int | None, Option(help="figures, synthetic: pieces for each figure.", show_default="40")
    ] = None,
    points: Annotated[
        int | None, Option(help="Points to keep of each cloud.", show_default="by kind")
    ] = None,
    validation: Annotated[
        int | None,
        Option(help="Training samples to hold back.", show_default="a tenth, at most 500"),
    ] = None,
    textures: Annotated[
        bool, Option("--textures", help="terracotta, folder: take colours from textures too.")
    ] = False,
    seed: Annotated[int, Option(help="Decides the splits, the figures and their breaks.")] = 0,
    replace: Annotated[
        bool, Option("--replace", help="Replace a larger set, or one from another source.")
    ] = False,
    data_dir: options.DataDir = None,
    as_json: options.Json = False,
) -> None:
    """Turn scans or a benchmark into a data set, split for training, validation and testing."""
    from pcmamba.datasets.prepare import prepare

    made = prepare(
        kind,
        source,
        name=name,
        data_dir=data_dir,
        up=up,
        variant=variant,
        encoding=encoding,
        file_column=file_column,
        label_column=label_column,
        statue_column=statue_column,
        figures=figures,
        pieces=pieces,
        points=points,
        validation=validation,
        textures=textures,
        seed=seed,
        replace=replace,
    )
    if as_json:
        console.print_json(made.model_dump(mode="json"))
    else:
        counts = [(name, *each.values()) for name, each in made.class_counts.items()]
        console.print_table(["class", *made.splits], [*counts, ("all", *made.splits.values())])
    _show_faults(made)
    content = f"{sum(made.splits.values()):,} samples"
    if made.groups:
        content += f" of {made.groups:,} statues" if made.groups > 1 else " of 1 statue"
    if made.attributes:
        content += f", with {' and '.join(made.attributes)}"
    if made.foreign:
        content += f", and {made.foreign:,} pieces of plinths, supports or other finds"
    console.notice(f"Wrote {made.path}: {content}.")
    console.notice(f"Next: {shlex.join(_next_command(made, variant, data_dir))}")
    if made.skipped:
        raise Exit(1)


def _show_faults(made: Preparation) -> None:
    copies = sorted(made.duplicates, key=lambda each: len(each.labels), reverse=True)
    for each in copies[:COPIES_SHOWN]:
        conflict = ""
        if len(each.labels) > 1:
            conflict = f" with different labels ({', '.join(each.labels)})"
        console.notice(f"Duplicates{conflict}: {some_of(each.ids, COPIES_SHOWN)}")
    if len(copies) > COPIES_SHOWN:
        console.notice(f"--json lists all {len(copies)} groups of duplicates.")
    for skipped in made.skipped:
        console.notice(f"Skipped {skipped.file}: {skipped.error}")


def _next_command(made: Preparation, variant: str | None, data_dir: Path | None) -> list[str]:
    if made.kind == "shapenet55" or not made.classes:
        words, preset, usual_set = ["pretrain", "manbo-small"], "shapenet", "shapenet55"
    else:
        words, preset = ["finetune", "mlgtm-small"], PRESETS.get(made.kind, "modelnet40")
        if made.parts:
            preset = "shapenetpart"
        elif made.kind == "scanobjectnn":
            preset = (variant or SCANOBJECTNN_VARIANTS[-1]).lower().replace("_", "-")
        usual_set = {"few-shot": "modelnet-fewshot", "statues": "figures"}.get(preset, preset)
    words += ["--preset", preset]
    if made.name != usual_set:
        words += ["--data", made.name]
    if data_dir:
        words += ["--data-dir", str(data_dir)]
    return ["pcm", *words]
