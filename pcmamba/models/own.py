"""A user's model that is registered as a function: (classes, **settings) -> a module."""

from typing import Any, Self

from pydantic import model_validator
from torch import Tensor, nn

from pcmamba.errors import PcmError, UsageError, unknown
from pcmamba.models.base import AnyModel
from pcmamba.registry import registered, signature_of


class OwnSettings(AnyModel, extra="allow"):
    """Stands in for an `Architecture`. Its other keys are the function's keywords."""

    @model_validator(mode="after")
    def _fit_the_function(self) -> Self:
        signature = signature_of(registered("model", self.architecture).function)
        try:
            signature.bind(2, **self.keywords)
        except TypeError as error:
            taken = list(signature.parameters)[1:]
            wrong = [key for key in self.keywords if key not in taken]
            cause = unknown("setting", wrong[0], taken) if wrong and taken else error
            raise ValueError(f"{self.architecture}: {str(cause).rstrip('.')}") from None
        return self

    @property
    def keywords(self) -> dict[str, Any]:
        """A function that takes `channels` is told how many a point has."""
        parameters = signature_of(registered("model", self.architecture).function).parameters
        told = {"channels": self.channels} if self.inputs and "channels" in parameters else {}
        return told | (self.model_extra or {})

    def classifier(self, classes: int) -> OwnClassifier:
        network = registered("model", self.architecture).function(classes, **self.keywords)
        if not isinstance(network, nn.Module):
            raise PcmError(f"The model '{self.architecture}' must return a torch.nn.Module.")
        return OwnClassifier(network, classes, self.architecture)

    def segmenter(self, categories: int, parts: int) -> None:
        return None

    def backbone(self) -> nn.Module:
        raise UsageError(f"The model '{self.architecture}' has no encoder apart. Give `classes`.")


class _Logits(nn.Identity):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.in_features = classes


class OwnClassifier(nn.Module):
    """Gives any module the `features` and `output` of ours. Its weights keep their own names.

    The features are the input of the linear layer that gives the logits, or else the logits.
    """

    backbone = None

    def __init__(self, network: nn.Module, classes: int, name: str) -> None:
        super().__init__()
        self.network, self.classes, self.name = network, classes, name
        self.ends_linear = any(isinstance(layer, nn.Linear) for layer in network.modules())

    def forward(self, points: Tensor) -> Tensor:
        logits, wanted = self.network(points), (len(points), self.classes)
        if (shape := tuple(getattr(logits, "shape", ()))) != wanted:
            raise PcmError(f"The model '{self.name}' must give logits of {wanted}, not {shape}.")
        return logits

    @property
    def output(self) -> nn.Module:
        layers = [layer for layer in self.network.modules() if isinstance(layer, nn.Linear)]
        return layers[-1] if self.ends_linear else _Logits(self.classes)

    def features(self, points: Tensor) -> Tensor:
        calls: list[tuple[Any, Tensor]] = []
        with self.output.register_forward_hook(lambda _, x, y: calls.append((x, y.clone()))):
            logits = self(points)
        inputs = [x[0] for x, y in calls if y.equal(logits)]
        self.ends_linear = bool(inputs)
        return inputs[0] if inputs else logits

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        return self.network.state_dict(*arguments, **options)

    def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
        return self.network.load_state_dict(*arguments, **options)
