"""`pcm prepare`: any source into a prepared set."""

import dataclasses
import shutil
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from pcmamba.datasets.archives import is_archive, unpack
from pcmamba.datasets.clouds import Written, write_clouds
from pcmamba.datasets.conversion import Conversion, Skipped, SourceOptions
from pcmamba.datasets.earlier import earlier_index, earlier_splits, with_earlier_options
from pcmamba.datasets.indexing import index_samples
from pcmamba.datasets.kinds import KINDS, SCANOBJECTNN_VARIANTS, flag, how_to_prepare
from pcmamba.datasets.prepared import KeptOptions, SetIndex, Split, data_folder
from pcmamba.datasets.summary import Preparation, summarise
from pcmamba.errors import PcmError, UsageError, no_such, unknown
from pcmamba.progress import log
from pcmamba.scans.handling import MOST_POINTS, Axis
from pcmamba.scans.sampling import MIN_POINTS
from pcmamba.storage import atomic_folder, write_text
from pcmamba.versioning import dump_record

FAILURES_QUOTED = 5
_TAKERS = {"encoding": "catalogues and archives", "validation": "sets with one training split"}
MOST_VAL_SHARE = 0.5  # of the training samples, whatever --validation asks for


def prepare(
    kind: str,
    source: str | Path | None = None,
    *,
    name: str | None = None,
    data_dir: str | Path | None = None,
    up: str | None = None,
    variant: str | None = None,
    encoding: str | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    statue_column: str | None = None,
    figures: int | None = None,
    pieces: int | None = None,
    points: int | None = None,
    validation: int | None = None,
    textures: bool = False,
    seed: int = 0,
    replace: bool = False,
) -> Preparation:
    """Convert `source` (a folder, a file or an archive) into the prepared set `name`.

    Files that cannot be used are listed in the result's `skipped`. Preparing a set again keeps the
    options that are left out. A set from another kind or source is replaced only with `replace`.
    """
    options = _checked_options(
        kind,
        seed=seed,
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
        textures=textures or None,
    )
    usual_name = options.get("variant", kind)
    advice = how_to_prepare(usual_name)
    given = _checked_source(kind, source, advice)
    origin = str(given.resolve()) if KINDS[kind].source else ""
    folder = data_folder(data_dir) / _checked_name(name or usual_name)

    with atomic_folder(folder) as draft:
        earlier = earlier_index(folder, kind, origin, replace)
        if earlier and not replace:
            options = with_earlier_options(folder, earlier, options)
        conversion, written = _convert(SourceOptions(kind, given, **options), draft, advice)
        rows = written.rows
        if "validation" in options and any(row.split == "val" for row in rows):
            raise UsageError(f"{given}: has a validation split of its own. Leave out --validation.")
        if earlier and earlier.handling.up != conversion.handling.up:
            log.warning(
                f"Up is now {conversion.handling.up}, and was {earlier.handling.up}. "
                "Runs that were trained on this set before will not fit it."
            )
        before: list[Split | None] = [None] * len(rows)
        if earlier and conversion.rules.remembered:
            before = earlier_splits(folder, earlier, draft, rows)
        classes = conversion.classes or sorted({row.label for row in rows if row.label})
        index = SetIndex(
            kind=kind,
            source=origin,
            options=KeptOptions(**{key: options.get(key) for key in KeptOptions.model_fields}),
            classes=classes,
            handling=conversion.handling,
            part_offsets=conversion.part_offsets,
            point_labels=conversion.point_labels,
            attributes=written.attributes,
            given_split=conversion.rules.published,
            missing=Counter(written.lost),
            samples=index_samples(rows, conversion, classes, before, seed, draft),
        )
        write_text(draft / "set.json", dump_record(index))
    made = summarise(folder, index, conversion, written.skipped)
    if made.splits["val"] < 0.8 * options.get("validation", 0):
        log.warning(
            f"Only {made.splits['val']:,} samples are held back for validation. At most half of "
            "the training samples go, a statue's stay together, and earlier splits hold."
        )
    return made


def _convert(request: SourceOptions, draft: Path, advice: str) -> tuple[Conversion, Written]:
    """Write the clouds to `draft`. An archive's files are called by the archive's name."""
    given = request.source
    unpacked = draft / "unpacked"  # on the data's disk, and cleared with a killed draft
    if is_archive(given):
        unpack(given, unpacked, request.encoding, advice)
        request = dataclasses.replace(request, source=unpacked)

    def as_given(text: str) -> str:
        return text.replace(str(unpacked), str(given))

    try:
        converter = import_module(f"pcmamba.datasets.sources.{KINDS[request.kind].converter}")
        conversion: Conversion = _as_asked(converter.convert(request), request)
        written = write_clouds(conversion, draft)
    except PcmError as error:
        raise type(error)(as_given(str(error))) from None
    shutil.rmtree(unpacked, ignore_errors=True)
    rows = [dataclasses.replace(row, source=as_given(row.source)) for row in written.rows]
    skipped = [Skipped(file=as_given(s.file), error=as_given(s.error)) for s in written.skipped]
    if not rows:
        causes = "".join(f"{s.file}: {s.error}\n" for s in skipped[:FAILURES_QUOTED])
        raise PcmError(f"{given}: nothing could be used.\n{causes}{advice}")
    return conversion, dataclasses.replace(written, rows=rows, skipped=skipped)


def _as_asked(conversion: Conversion, request: SourceOptions) -> Conversion:
    """With the options that mean the same for every kind."""
    handling, rules = conversion.handling, conversion.rules
    if request.points:
        handling = handling.model_copy(update={"points": request.points})
    if request.validation:
        rules = dataclasses.replace(rules, most_val=request.validation, val_share=MOST_VAL_SHARE)
    return dataclasses.replace(conversion, handling=handling, rules=rules)


def _checked_options(kind: str, seed: int, **options: Any) -> dict[str, Any]:
    if kind not in KINDS:
        if kind in SCANOBJECTNN_VARIANTS:
            raise UsageError(f"'{kind}' is a variant of scanobjectnn.\n{how_to_prepare(kind)}")
        raise unknown("kind", kind, KINDS)
    options = {option: value for option, value in options.items() if value is not None}
    if kind == "terracotta" and options.pop("up", None):
        log.info("--up changes nothing here: a fragment is put in its own principal frame.")
    for option in options:
        if option not in KINDS[kind].options:
            takers = " and ".join(name for name, each in KINDS.items() if option in each.options)
            takers = _TAKERS.get(option, takers)
            raise UsageError(f"{flag(option)} is for {takers}, not {kind}. Leave it out.")
    options["seed"] = seed
    if kind == "scanobjectnn":
        options.setdefault("variant", SCANOBJECTNN_VARIANTS[-1])
    for option, choices in ("up", get_args(Axis)), ("variant", SCANOBJECTNN_VARIANTS):
        if option in options:
            options[option] = options[option].lower().replace("_", "-")
            if options[option] not in choices:
                raise unknown(flag(option), options[option], choices)
    if options.get("points", 0) > MOST_POINTS:
        raise UsageError(f"--points must be at most {MOST_POINTS:,}, not {options['points']:,}.")
    leasts = {"figures": 1, "pieces": 1, "points": MIN_POINTS, "validation": 1, "seed": 0}
    for option, least in leasts.items():
        if options.get(option, least) < least:
            raise UsageError(f"{flag(option)} must be at least {least}, not {options[option]}.")
    try:
        "a".encode(options.get("encoding", "utf-8"))
    except LookupError:
        encoding = options["encoding"]
        raise UsageError(f"Unknown --encoding '{encoding}'. Try gbk, cp1252 or utf-16.") from None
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
        raise PcmError(f"{path}: {no_such('file or folder', path)}.\n{advice}")
    return path


def _checked_name(name: str) -> str:
    if name.startswith(".") or any(sign in name for sign in "/\\:"):
        raise UsageError(f"--name '{name}' must be a plain name. Choose the place with --data-dir.")
    return name
