"""`pcm prepare`: any source into a prepared set."""

import shutil
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from pcmamba.datasets.archives import is_archive, unpack
from pcmamba.datasets.clouds import write_clouds
from pcmamba.datasets.conversion import Conversion, Skipped, SourceOptions
from pcmamba.datasets.kinds import KINDS, SCANOBJECTNN_VARIANTS, how_to_prepare
from pcmamba.datasets.prepared import UNLABELLED, Sample, SetIndex, data_folder
from pcmamba.datasets.splits import assign_splits
from pcmamba.datasets.summary import Preparation, summarise
from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.progress import log
from pcmamba.scans.handling import Axis
from pcmamba.storage import atomic_folder, surviving_folder, write_text
from pcmamba.versioning import dump_record, read_record

SET_FILES = {"set.json", "points.npy", "parts.npy"}
FAILURES_QUOTED = 5


def prepare(
    kind: str,
    source: str | Path | None = None,
    *,
    name: str | None = None,
    data_dir: str | Path | None = None,
    up: str | None = None,
    variant: str | None = None,
    encoding: str | None = None,
    figures: int | None = None,
    pieces: int | None = None,
    seed: int = 0,
    replace: bool = False,
) -> Preparation:
    """Convert `source` (a folder, a file or an archive) into the prepared set `name`.

    Files that cannot be used are listed in the result's `skipped`. A set from another kind or
    source is replaced only with `replace`.
    """
    options = _checked_options(
        kind, seed=seed, up=up, variant=variant, encoding=encoding, figures=figures, pieces=pieces
    )
    usual_name = options.get("variant", kind)
    advice = how_to_prepare(usual_name)
    given = _checked_source(kind, source, advice)
    origin = str(given.resolve()) if KINDS[kind].source else ""
    folder = data_folder(data_dir) / _checked_name(name or usual_name)

    with atomic_folder(folder) as draft:
        earlier = _earlier_samples(folder, kind, origin, replace)
        unpacked = draft / "unpacked"  # on the data's disk, and cleared with a killed draft
        if is_archive(given):
            unpack(given, unpacked, advice)
        request = SourceOptions(kind, unpacked if is_archive(given) else given, **options)

        def as_given(text: str) -> str:
            return text.replace(str(unpacked), str(given))

        try:
            converter = import_module(f"pcmamba.datasets.sources.{KINDS[kind].converter}")
            conversion: Conversion = converter.convert(request)
            rows, failures = write_clouds(conversion, draft)
        except PcmError as error:
            raise type(error)(as_given(str(error))) from None
        shutil.rmtree(unpacked, ignore_errors=True)
        skipped = [Skipped(file=as_given(s.file), error=as_given(s.error)) for s in failures]
        if not rows:
            causes = "".join(f"{s.file}: {s.error}\n" for s in skipped[:FAILURES_QUOTED])
            raise PcmError(f"{given}: nothing could be used.\n{causes}{advice}")

        classes = conversion.classes or sorted({row.label for row in rows if row.label})
        numbers: dict[str | None, int] = {label: number for number, label in enumerate(classes)}
        splits = assign_splits(rows, conversion.rules, seed, earlier)
        samples = [
            Sample(
                id=row.id,
                source=as_given(row.source),
                hash=row.hash,
                label=numbers.get(row.label, UNLABELLED),
                group=row.group,
                split=split,
                tags=row.tags,
            )
            for row, split in zip(rows, splits)
        ]
        index = SetIndex(
            kind=kind,
            source=origin,
            classes=classes,
            handling=conversion.handling,
            part_offsets=conversion.part_offsets,
            samples=samples,
        )
        write_text(draft / "set.json", dump_record(index))
    return summarise(folder, index, conversion, skipped)


def _checked_options(kind: str, seed: int, **options: Any) -> dict[str, Any]:
    if kind not in KINDS:
        if kind in SCANOBJECTNN_VARIANTS:
            raise UsageError(f"'{kind}' is a variant of scanobjectnn.\n{how_to_prepare(kind)}")
        raise unknown("kind", kind, KINDS)
    options = {option: value for option, value in options.items() if value is not None}
    if kind == "terracotta" and options.pop("up", None):
        log.info("--up changes nothing here: a fragment is put in its own principal frame.")
    for option in options.keys() - KINDS[kind].options:
        takers = [name for name, each in KINDS.items() if option in each.options]
        raise UsageError(f"--{option} is for {' and '.join(takers)}, not {kind}. Leave it out.")
    options["seed"] = seed
    if kind == "scanobjectnn":
        options.setdefault("variant", SCANOBJECTNN_VARIANTS[-1])
    for option, choices in ("up", get_args(Axis)), ("variant", SCANOBJECTNN_VARIANTS):
        if option in options:
            options[option] = options[option].lower().replace("_", "-")
            if options[option] not in choices:
                raise unknown(f"--{option}", options[option], choices)
    for option, least in ("figures", 1), ("pieces", 1), ("seed", 0):
        if options.get(option, least) < least:
            raise UsageError(f"--{option} must be at least {least}, not {options[option]}.")
    return options


def _checked_source(kind: str, source: str | Path | None, advice: str) -> Path:
    if not KINDS[kind].source:
        if source is not None:
            raise UsageError(f"{kind} takes no source. Leave out '{source}'.")
        return Path()
    if source is None:
        raise UsageError(f"{kind} needs a source.\n{advice}")
    path = Path(source).expanduser()
    if not path.exists():
        raise PcmError(f"{path}: no such file or folder.\n{advice}")
    return path


def _checked_name(name: str) -> str:
    if name.startswith(".") or any(sign in name for sign in "/\\:"):
        raise UsageError(f"--name '{name}' must be a plain name. Choose the place with --data-dir.")
    return name


def _earlier_samples(folder: Path, kind: str, origin: str, replace: bool) -> list[Sample]:
    """Check that `folder` may be replaced, and return the samples whose splits should last."""
    present = surviving_folder(folder)
    if not present.exists():
        return []
    names = {path.name for path in present.glob("[!.]*")}
    if present.is_dir() and not any(present.iterdir()):
        return []
    if "set.json" not in names or names - SET_FILES:
        raise PcmError(f"{folder}: holds more than a prepared set. Choose another --name.")
    remedy = "Choose another --name, or add --replace."
    try:
        index = read_record(SetIndex, present / "set.json")
    except PcmError as error:
        if replace:
            return []
        raise PcmError(f"{error} {remedy}") from None
    if (index.kind, index.source) != (kind, origin) and not replace:
        was = f"pcm prepare {index.kind} {index.source}".strip()
        raise PcmError(f"{folder}: already holds the set from `{was}`. {remedy}")
    log.info(f"Preparing {folder} again.")
    return index.samples if index.kind == kind else []
