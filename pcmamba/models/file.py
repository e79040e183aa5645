"""The model file: one `.safetensors` with all that is needed to use a model, and no user scan."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pcmamba.errors import PcmError, UsageError, no_such
from pcmamba.models.architectures import ModelSettings, registered_in
from pcmamba.models.base import require_sound_classes
from pcmamba.models.calibration import Calibration
from pcmamba.models.lineage import Lineage
from pcmamba.models.manbo import ManboSettings
from pcmamba.models.point_labels import POINT_LABELS
from pcmamba.models.point_mae import PointMaeSettings
from pcmamba.models.point_mae_pretraining import PointMaeReconstructor
from pcmamba.models.reconstruction import Reconstructor
from pcmamba.progress import log
from pcmamba.records import Record
from pcmamba.registry import PluginUse, plugins_among, require_plugins
from pcmamba.scans.handling import MOST_POINTS, InputHandling
from pcmamba.storage import atomic_write
from pcmamba.versioning import dump_record, parse_record

MODEL_FILE = "model.safetensors"  # its name in a run
BUNDLED = Path(__file__).parent / "bundled"
CardTask = Literal["classes", "parts", "reconstruction"]  # what a network's outputs are


class ModelCard(Record):
    name: str
    task: CardTask
    model: ModelSettings
    classes: list[str] = []  # for parts, the categories
    part_offsets: list[int] = []
    point_labels: list[str] = []  # of a classifier that was taught what each point is
    handling: InputHandling
    # Where its set held more points than it looks at, a scan is drawn with as many, and then cut.
    set_points: int | None = Field(None, ge=1, le=MOST_POINTS)
    repeats_points: bool = (
        False  # a cloud with too few is repeated, as thinned ones were in training
    )
    # Draws of a scan that are averaged. Sets hold one, so with one `eval` and `classify` agree.
    views: int = Field(1, ge=1, le=16)
    calibration: Calibration | None = None
    origin: dict[str, str | int] = {}
    lineage: Lineage = []  # empty in files of format 1, whose runs list it in seen.json
    finished: bool = True  # false while its run still trains, or after that was stopped
    plugins: list[PluginUse] = []  # that its network needs

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_sound_classes(self.classes, self.part_offsets)
        if self.task != "reconstruction" and not self.classes:
            raise ValueError("it has no classes")
        if (self.task == "parts") != bool(self.part_offsets):
            raise ValueError("part_offsets do not fit the task")
        if self.point_labels and not (
            self.model.labels_points and self.point_labels == POINT_LABELS
        ):
            raise ValueError("point_labels do not fit the architecture")
        return self

    @property
    def drawing(self) -> InputHandling:
        """How a scan is drawn; the network gets the first `handling.points` of that."""
        points = max(self.set_points or 0, self.handling.points)
        return self.handling.model_copy(update={"points": points})

    def build(self) -> nn.Module:
        """The network, with fresh weights."""
        network: nn.Module | None = None
        if self.task == "classes":
            network = self.model.classifier(len(self.classes))
        elif self.task == "parts":
            network = self.model.segmenter(len(self.classes), max(self.part_offsets, default=0))
        elif isinstance(self.model, ManboSettings):
            network = Reconstructor(self.model)
        elif isinstance(self.model, PointMaeSettings):
            network = PointMaeReconstructor(self.model)
        if network is None:
            raise UsageError(f"{self.name} has no network for the task '{self.task}'.")
        return network


@dataclass(frozen=True)
class StoredModel:
    path: Path
    card: ModelCard
    network: nn.Module  # in evaluation mode


def write_tensors(path: Path, tensors: dict[str, Tensor], record: Record) -> None:
    # Cloned, as safetensors refuses tied weights.
    stored = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with atomic_write(path) as draft:
        draft.write_bytes(save(stored, {"pcmamba": dump_record(record)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """What `write_tensors` wrote: the tensors, and the record as text."""
    with _opened(path) as file:
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return tensors, _record_text(file)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise PcmError(f"{path}: cut short, or not a model file ({error}).") from None


def _record_text(file: Any) -> str:
    return (file.metadata() or {}).get("pcmamba", "")


def model_path(source: str | Path) -> Path:
    """The model file of a run, of `bundled`, or the file itself."""
    path = BUNDLED if source == "bundled" else Path(source).expanduser()
    if not path.exists():
        raise PcmError(f"{path}: {no_such('run or model file', path)}.")
    if path.is_dir() and not (path / MODEL_FILE).is_file():
        raise PcmError(f"{path}: holds no {MODEL_FILE}. If its training stopped, use --resume.")
    return path / MODEL_FILE if path.is_dir() else path


def read_card(source: str | Path) -> ModelCard:
    """Without the weights."""
    path = model_path(source)
    with _opened(path) as file:
        return _parse_card(_record_text(file), path)


class _Needs(Record, extra="ignore"):
    plugins: list[PluginUse] = []


def _parse_card(text: str, path: Path) -> ModelCard:
    try:
        return parse_record(ModelCard, text, path)
    except PcmError:
        require_plugins(parse_record(_Needs, text, path).plugins, path)  # the likelier cause
        raise


def load_model(source: str | Path, device: torch.device | str = "cpu") -> StoredModel:
    path = model_path(source)
    tensors, text = read_tensors(path)
    card = _parse_card(text, path)
    digests = {use.digest for use in plugins_among(registered_in(card.model))}
    for file in {use.file for use in card.plugins if use.digest not in digests}:
        log.warning(f"{path}: was trained with another version of {file}.")
    network = _build_within(card, sum(tensor.numel() for tensor in tensors.values()))
    if network is None or layouts(network.state_dict()) != layouts(tensors):
        cause = f"{card.plugins[0].file} has changed" if card.plugins else "damaged"
        raise PcmError(f"{path}: {cause} (its weights do not fit its architecture).")
    centres = card.calibration.centres if card.calibration else []
    if any(
        len(centre) != tensors.get("output.weight", torch.empty(0)).shape[-1] for centre in centres
    ):
        raise PcmError(f"{path}: damaged (its calibration does not fit its weights).")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise PcmError(f"{path}: damaged (some weights are not finite).")
    if not card.finished:
        log.warning(f"{path}: from a run that has not ended. Finish that with --resume.")
    network.load_state_dict(tensors)
    return StoredModel(path, card, network.to(device).eval())


def layouts(tensors: dict[str, Tensor]) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}


class _Uninitialised(TorchFunctionMode):
    """Layers draw no random numbers, and stop once they have taken more than `room` numbers.

    The `meta` device would do both, but its first use imports two seconds' worth of torch.
    """

    def __init__(self, room: int) -> None:
        self.room = room

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "").endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        if function in (torch.randn, torch.rand):
            function = torch.empty
        result = function(*args, **kwargs)
        if function in (torch.empty, torch.zeros, torch.ones):
            self.room -= result.numel()
            if self.room < 0:
                raise MemoryError
        return result


def _build_within(card: ModelCard, weights: int) -> nn.Module | None:
    """None as soon as the network outgrows the file, so that a card cannot exhaust the memory."""
    if plugins_among([("model", card.model.architecture)]):  # its constants may be random ones
        with torch.random.fork_rng([]):
            return card.build().float()
    with suppress(MemoryError, RuntimeError, UsageError), _Uninitialised(room=2 * weights):
        return card.build().float()
    return None
