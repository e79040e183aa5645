"""`--tensorboard`: the rows of metrics.csv, as events in the run's folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from pcmamba import distributed
from pcmamba.errors import UsageError
from pcmamba.runs import Run

Logger = Callable[[dict[str, float]], None]


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise UsageError('--tensorboard needs: pip install ".[tensorboard]"')


@contextmanager
def epoch_logger(run: Run, wanted: bool) -> Iterator[Logger]:
    if not (wanted and distributed.is_writer()):
        yield lambda row: None
        return
    from torch.utils.tensorboard import SummaryWriter

    # A resumed run replaces its earlier events, which may be missing or lie beyond the saved state.
    with SummaryWriter(str(run.path / "tensorboard"), purge_step=0) as writer:

        def write(row: dict[str, float]) -> None:
            for name, value in row.items():
                if name != "epoch":
                    writer.add_scalar(name, value, int(row["epoch"]))
            writer.flush()

        for row in run.history:
            write(row)
        yield write
