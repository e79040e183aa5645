"""Equal training time: each variant gets as many epochs as fit into the same minutes."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import PositiveInt

from pcmamba.errors import UsageError
from pcmamba.progress import duration, log, track
from pcmamba.records import Record
from pcmamba.storage import dump_record, read_record, write_text
from pcmamba.studies.cost import Stopwatch
from pcmamba.studies.jobs import Jobs, digest
from pcmamba.studies.schedule import Attempt
from pcmamba.studies.study import Study


class Budget(Record):
    epochs: PositiveInt


class Budgets:
    """Timings vary, so the first is kept in `folder`: the same command then finds its runs."""

    def __init__(self, minutes: float, folder: Path, jobs: Jobs, stopwatch: Stopwatch) -> None:
        self.seconds, self.folder, self.jobs, self.stopwatch = 60 * minutes, folder, jobs, stopwatch
        self.fresh: dict[Path, Budget] = {}

    def fitted(self, study: Study, attempts: Sequence[Attempt]) -> Study:
        """`study`, with the epochs of each variant among `attempts`."""
        variants, chosen = dict(study.variants), {each.variant: each for each in attempts}
        for name, attempt in track(chosen.items(), "Fitting epochs", len(chosen)):
            changes = variants[name].set | {"epochs": self._budget(attempt).epochs}
            variants[name] = variants[name].model_copy(update={"set": changes})
        return study.model_copy(update={"variants": variants})

    def keep(self) -> None:
        for file, budget in self.fresh.items():
            write_text(file, dump_record(budget))

    def _budget(self, attempt: Attempt) -> Budget:
        if attempt.training is None:
            raise UsageError("--minutes: this study scores frozen encoders. Use --set epochs=N.")
        settings = attempt.settings.model_dump(mode="json", exclude={"seed", "start", "epochs"})
        key = digest(self.seconds, settings, self.jobs.data(attempt.settings)[1])
        if (file := self.folder / f"{key}.json").is_file():
            return read_record(Budget, file)
        if file not in self.fresh:
            epoch = self.stopwatch.epoch_seconds(attempt.training)
            if epoch > self.seconds:
                log.warning(
                    f"{attempt.variant}: one epoch takes {duration(epoch)}, over --minutes."
                )
            self.fresh[file] = Budget(epochs=max(round(self.seconds / epoch), 1))
        return self.fresh[file]
