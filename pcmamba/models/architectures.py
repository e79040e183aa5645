"""The named models: an architecture's settings and a training recipe, in `presets/models`."""

from collections.abc import Iterable
from numbers import Integral
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, TypeAdapter, ValidationError, ValidationInfo

from pcmamba import registry
from pcmamba.errors import UsageError, unknown
from pcmamba.models.base import Architecture, PointClassifier
from pcmamba.models.dela import DelaSettings
from pcmamba.models.dgcnn import DgcnnSettings
from pcmamba.models.manbo import ManboSettings
from pcmamba.models.mlgtm import MlgtmSettings
from pcmamba.models.own import OwnSettings
from pcmamba.models.point_mae import PointMaeSettings
from pcmamba.models.pointnet import PointNetSettings
from pcmamba.models.relief import ReliefSettings
from pcmamba.presets import merged, own_layers, preset_names, read_preset
from pcmamba.records import Record, first_fault

MOST_CLASSES = 1_000_000

registry.register("model", "manbo")(ManboSettings)
registry.register("model", "mlgtm")(MlgtmSettings)
registry.register("model", "mlgtm-relief")(ReliefSettings)
registry.register("model", "point-mae")(PointMaeSettings)
registry.register("model", "dela")(DelaSettings)
registry.register("model", "dgcnn")(DgcnnSettings)
registry.register("model", "pointnet")(PointNetSettings)


def _settings_class(architecture: str) -> type[Record]:
    """A model is registered as its typed settings, or as a plain function."""
    given = registry.registered("model", registry.known_name("model", architecture)).function
    return given if isinstance(given, type) and issubclass(given, Architecture) else OwnSettings


def _validated(values: Any, info: ValidationInfo) -> Any:
    if isinstance(values, Architecture | OwnSettings):
        return values
    if not isinstance(values, dict) or "architecture" not in values:
        raise ValueError("expected settings with an `architecture`")
    return _settings_class(str(values["architecture"])).model_validate(values, context=info.context)


ModelSettings = Annotated[
    Architecture,
    PlainValidator(_validated),
    PlainSerializer(lambda settings, info: settings.model_dump(mode=info.mode)),
]


class NamedModel(Record):
    """What a model's YAML file holds. The defaults serve a registered model that has none."""

    model: dict[str, Any] = {}
    tasks: list[str] = ["classes", "few-shot"]
    recipe: dict[str, Any] = {"lr": 1e-3, "weight_decay": 0.05, "epochs": 100, "warmup": 0.05}
    presets: dict[str, dict[str, Any]] = {}  # changes for each preset
    pretrained: bool = False  # its paper starts from pre-training
    small: str | None = None  # its size for a laptop


def named_model(name: str) -> NamedModel:
    """A shipped or registered model, or a user's YAML file."""
    base, layers = own_layers(name)
    values, shipped = NamedModel().model_dump(), preset_names("models")
    if base in shipped:
        if plugins := registry.plugins_among([("model", base)]):
            raise UsageError(f"{plugins[0].file}: '{base}' names a shipped model. Rename yours.")
        values = read_preset("models", base)
    elif base in registry.names("model"):
        values["model"] = {"architecture": base}
        if _settings_class(base) is not OwnSettings:
            values["tasks"] += ["parts", "reconstruction"]
    elif base is not None:
        raise registry.unregistered("model", base, sorted({*shipped, *registry.names("model")}))
    try:
        for layer in map(merged, layers):
            # A user's values also beat those that the file beneath has for one preset.
            own = NamedModel.model_validate({"recipe": {}} | layer)
            beneath = dict.fromkeys(
                values.get("presets", {}), merged({"model": own.model}, own.recipe)
            )
            values = merged(values, {"presets": beneath}, layer)
        return NamedModel.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"{name}: {first_fault(error)}.") from None


def model_settings(name: str, **changes: Any) -> Architecture:
    return changed_settings(named_model(name).model, changes)


def changed_settings(values: dict[str, Any], changes: dict[str, Any]) -> Architecture:
    values = merged(values, changes)
    try:
        return TypeAdapter(ModelSettings).validate_python(values)
    except ValidationError as error:
        raise wrong_setting(error, setting_names(values)) from None


def setting_names(values: Any) -> list[str]:
    """Of the architecture that `values` ask for."""
    architecture = values.get("architecture") if isinstance(values, dict) else None
    known = architecture in registry.names("model")
    return list(_settings_class(str(architecture)).model_fields) if known else []


def registered_in(settings: Architecture) -> list[tuple[registry.Kind, str]]:
    """The names that a network cannot be built without."""
    return [("model", settings.architecture), ("order", str(getattr(settings, "order", "")))]


def create_model(name: str, classes: int, **changes: Any) -> PointClassifier:
    """A fresh classifier: (batch, points, 3) -> logits. `changes` are `model.*` settings."""
    return model_settings(name, **changes).classifier(require_class_count(classes))


def require_class_count(classes: Any) -> int:
    if not isinstance(classes, Integral) or not 1 <= int(classes) <= MOST_CLASSES:
        raise UsageError(f"classes must be a count from 1 to {MOST_CLASSES:,}, not {classes!r}.")
    return int(classes)


def wrong_setting(error: ValidationError, known: Iterable[str]) -> UsageError:
    """One message for a user's settings. A mistyped key gets the nearest of the `known` ones."""
    faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = ".".join(map(str, faults[0]["loc"]))
    if faults[0]["type"] == "extra_forbidden":
        return unknown("setting", key, known)
    cause = faults[0]["msg"].removeprefix("Value error, ")
    return UsageError(f"Wrong setting {key}: {cause}." if key else f"Wrong setting: {cause}.")
