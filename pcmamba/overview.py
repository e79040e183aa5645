"""`pcm runs`: the sets and runs here, and how runs differ."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pcmamba.datasets.prepared import SPLITS, SetIndex, data_folder
from pcmamba.errors import PcmError
from pcmamba.presets import flattened
from pcmamba.progress import log
from pcmamba.records import Record
from pcmamba.runs import RUNS, Run
from pcmamba.versioning import read_record

_LOG_ONLY = ("epoch", "lr", "gradient_norm")


class SetSummary(Record):
    name: str
    kind: str
    classes: int
    points: int
    samples: dict[str, int]  # by split


class RunSummary(Record):
    run: str
    model: str
    data: str
    finished: bool
    epochs_done: int
    settings: dict[str, Any]  # by dotted key, with what the run ran on
    scores: dict[str, float]  # of the kept epoch, or the latest; and of each `pcm eval`


class Overview(Record):
    sets: list[SetSummary]
    runs: list[RunSummary]
    differences: dict[str, list[Any]]  # of named runs: a setting, and its value in each


def list_runs(
    names: str | Path | Sequence[str | Path] | None = None, *, data_dir: str | Path | None = None
) -> Overview:
    """The sets and the runs in ./runs; or the named runs, or those in a named folder, compared."""
    if not names:
        files = sorted(data_folder(data_dir).glob("[!.]*/set.json"))
        return Overview(sets=_readable(_set, files), runs=_runs_in(RUNS), differences={})
    runs: list[RunSummary] = []
    for name in [names] if isinstance(names, str | Path) else names:
        path = Path(name).expanduser()
        found = [_run(path / "run.json")] if Run(path).record else _runs_in(path)
        if not found:
            raise PcmError(f"{name}: is no run, and holds none. `pcm runs` lists them.")
        runs += found
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    values = {key: [run.settings.get(key) for run in runs] for key in keys}
    differences = {key: each for key, each in values.items() if any(v != each[0] for v in each)}
    return Overview(sets=[], runs=runs, differences=differences)


def _runs_in(folder: Path) -> list[RunSummary]:
    return _readable(_run, sorted(folder.glob("*/run.json")))


def _readable(read: Any, files: list[Path]) -> list[Any]:
    """One damaged folder must not hide the others."""
    found = []
    for file in files:
        try:
            found.append(read(file))
        except (PcmError, OSError) as error:
            log.warning(str(error))
    return found


def _set(file: Path) -> SetSummary:
    index = read_record(SetIndex, file)
    splits = [sample.split for sample in index.samples]
    return SetSummary(
        name=file.parent.name,
        kind=index.kind,
        classes=len(index.classes),
        points=index.handling.points,
        samples={split: splits.count(split) for split in SPLITS},
    )


def _run(file: Path) -> RunSummary:
    run = Run(file.parent)
    record, result, history = run.record, run.result, run.history
    assert record is not None
    settings = flattened(record.settings)
    if environment := record.environment:
        settings |= {f"ran with {key}": value for key, value in environment if key != "plugins"}
        settings |= {f"plug-in {use.file}": use.digest for use in environment.plugins}
    logged = result.metrics if result else history[-1] if history else {}
    scores = {k: v for k, v in logged.items() if isinstance(v, float) and k not in _LOG_ONLY}
    if result:
        scores |= {size: each["mean"] for size, each in result.episodes.items()}
    for evaluation in sorted(run.path.glob("eval-*/eval.json")):
        scores |= _evaluated(evaluation)
    return RunSummary(
        run=str(run.path),
        model=record.model,
        data=Path(record.data_path).name,
        finished=result is not None,
        epochs_done=result.epochs if result else len(history),
        settings=settings,
        scores=scores,
    )


def _evaluated(file: Path) -> dict[str, float]:
    try:
        document = flattened(json.loads(file.read_bytes()))
    except ValueError, AttributeError:
        raise PcmError(f"{file}: damaged. Run `pcm eval` again.") from None
    return {
        f"{file.parent.name.removeprefix('eval-')} {key}": value
        for key, value in document.items()
        if key.endswith(("_accuracy", "_miou")) and isinstance(value, float)
    }
