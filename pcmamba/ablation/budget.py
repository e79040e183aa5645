"""Equal training time: each variant gets as many steps as fit into the same minutes."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import PositiveInt

from pcmamba.ablation.cost import Stopwatch
from pcmamba.ablation.jobs import Jobs, digest
from pcmamba.ablation.schedule import Attempt
from pcmamba.ablation.study import Study
from pcmamba.errors import UsageError
from pcmamba.progress import duration, log, track
from pcmamba.records import Record
from pcmamba.storage import write_text
from pcmamba.versioning import dump_record, read_record


class Budget(Record):
    epochs: PositiveInt
    min_steps: PositiveInt  # lengthens the epochs, to use what whole ones leave over


class Budgets:
    """Timings vary, so the first is kept in `folder`: the same command then finds its runs."""

    def __init__(self, minutes: float, folder: Path, jobs: Jobs, stopwatch: Stopwatch) -> None:
        self.seconds, self.folder, self.jobs, self.stopwatch = 60 * minutes, folder, jobs, stopwatch
        self.fresh: dict[Path, Budget] = {}

    def fitted(self, study: Study, attempts: Sequence[Attempt]) -> Study:
        """`study`, with the epochs of each variant among `attempts`."""
        variants, chosen = dict(study.variants), {each.variant: each for each in attempts}
        for name, attempt in track(chosen.items(), "Fitting epochs", len(chosen)):
            changes = variants[name].set | self._budget(attempt).model_dump()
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
            pace = self.stopwatch.pace(attempt.training)
            if pace.epoch > self.seconds:
                taken = duration(pace.epoch)
                log.warning(f"{attempt.variant}: its one epoch takes {taken}, more than --minutes.")
            epochs = max(int(self.seconds / pace.epoch), 1)
            steps = round((self.seconds / epochs - pace.validation) / pace.step)
            self.fresh[file] = Budget(epochs=epochs, min_steps=max(steps, pace.steps))
        return self.fresh[file]
