"""Reads a pickle of numpy arrays without letting it call anything, numpy included."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pcmamba.errors import PcmError


class _Call:
    """Stands in for a function or a class that the pickle names, and notes what it is given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Number(_Call):
    def dtype(self) -> np.dtype:
        dtype = np.dtype(str(self.arguments[0])).newbyteorder(self.state[1])
        if dtype.kind not in "iuf":
            raise pickle.UnpicklingError(f"it holds an array of {dtype}")
        return dtype


class _Array(_Call):
    """numpy pickles an array as a state, as a buffer (protocol 5) or as a scalar."""

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        if self.state:
            shape, number, by_column, data = self.state[-4:]
            order: Any = "F" if by_column else "C"
        elif len(self.arguments) == 2:
            (number, data), shape, order = self.arguments, (), "C"
        else:
            data, number, shape, order = self.arguments
        return np.frombuffer(data, _Number.dtype(number)).reshape(shape, order=order)


_STAND_INS = {
    "dtype": _Number,
    **dict.fromkeys(("ndarray", "_reconstruct", "_frombuffer", "scalar"), _Array),
    "encode": lambda text, _: str.encode(text, "latin-1"),  # how protocol 2 spells bytes
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in ("numpy", "_codecs") or name not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        # Not the class itself, whose attributes a pickle could set.
        return lambda *arguments: _STAND_INS[name](*arguments)  # type: ignore[operator]


def load_arrays[T](file: Path, meant: str, unpack: Callable[[Any], T]) -> T:
    """`unpack` gets plain containers and numbers. `np.asarray` makes a stored array a real one."""
    with file.open("rb") as opened:
        try:
            return unpack(_ArraysOnly(opened).load())
        except MemoryError:  # which a wrong length in the file also gives
            raise PcmError(f"{file}: damaged, or too large for the free memory.") from None
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise PcmError(f"{file}: not {meant} ({error}). Download it again.") from None
