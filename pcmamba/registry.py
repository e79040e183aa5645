"""Models, orders, losses and augmentations by name: ours, and those of a user's plug-ins.

Only `load_plugin`, or the user's own `import`, runs a user's code. Files only ever name it.
"""

import hashlib
import inspect
import pickle
import shlex
import sys
import traceback
from annotationlib import Format
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args

from pcmamba.errors import PcmError, UsageError, no_such, unknown
from pcmamba.records import Record

Kind = Literal["model", "order", "loss", "augmentation"]
_PACKAGE = Path(__file__).resolve().parent


class PluginUse(Record):
    """What runs and model files keep of a user's function."""

    kind: Kind
    name: str
    file: str  # without its folder
    digest: str


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    file: Path
    digest: str | None  # None for ours, which the digest of the whole package covers
    parameters: frozenset[str]

    def __call__(self, *arguments: Any, **offered: Any) -> Any:
        """Of the `offered` keywords, the function gets those that it names."""
        taken = {key: value for key, value in offered.items() if key in self.parameters}
        return self.function(*arguments, **taken)


_entries: dict[tuple[str, str], Entry] = {}
_loaded: list[Path] = []


def register[F: Callable[..., Any]](kind: Kind, name: str) -> Callable[[F], F]:
    """A decorator that makes a function known by `name`. docs/plugins.md gives the signatures."""
    if kind not in get_args(Kind):
        raise unknown("kind", kind, get_args(Kind))
    if not (isinstance(name, str) and name.replace("-", "_").isidentifier()):
        raise UsageError(f"{name!r} cannot name a {kind}. Use letters, digits, - and _.")
    namespace = sys._getframe(1).f_globals
    file = Path(namespace.get("__file__", "interactive")).resolve()

    def decorate(function: F) -> F:
        earlier = _entries.get((kind, name))
        if earlier and earlier.file != file:
            raise UsageError(f"{earlier.file} and {file} both register the {kind} '{name}'.")
        digest = None if file.is_relative_to(_PACKAGE) else _digest(function, file, namespace)
        _entries[kind, name] = Entry(function, file, digest, _parameters(kind, function))
        return function

    return decorate


def _parameters(kind: Kind, function: Callable[..., Any]) -> frozenset[str]:
    if kind != "model":  # which is offered nothing
        with suppress(ValueError):  # a compiled function has no signature
            return frozenset(signature_of(function).parameters)
    return frozenset()


def names(kind: Kind) -> list[str]:
    return [name for each, name in _entries if each == kind]


def registered(kind: Kind, name: str) -> Entry:
    if (kind, name) not in _entries:
        raise unregistered(kind, name, names(kind))
    return _entries[kind, name]


def unregistered(kind: Kind, name: str, choices: Iterable[str]) -> UsageError:
    advice = "If it is a plug-in's, pass that: pcm --plugin FILE.py COMMAND"
    return UsageError(f"{unknown(kind, name, choices)} {advice}")


def known_name(kind: Kind, name: str) -> str:
    """For the validator of a setting."""
    if name not in names(kind):
        raise ValueError(str(unregistered(kind, name, names(kind))))
    return name


def plugins_among(used: Iterable[tuple[Kind, str]]) -> list[PluginUse]:
    entries = {key: _entries[key] for key in used if key in _entries}
    return [
        PluginUse(kind=kind, name=name, file=entry.file.name, digest=entry.digest)
        for (kind, name), entry in entries.items()
        if entry.digest
    ]


def require_plugins(uses: Iterable[PluginUse], source: Path) -> None:
    for use in uses:
        if (use.kind, use.name) not in _entries:
            raise _needs(source, f"the {use.kind} '{use.name}' of the plug-in", use.file)


def require_plugin_file(file: Path, source: Path) -> None:
    """For the key `plugin` of a YAML file."""
    if not any(entry.digest and entry.file.name == file.name for entry in _entries.values()):
        raise _needs(source, "the plug-in", str(file))


def _needs(source: Path, what: str, file: str) -> UsageError:
    return UsageError(
        f"{source}: needs {what} {file}. If you trust its code, pass it: "
        f"pcm --plugin {shlex.quote(file)} COMMAND. In Python, import it first."
    )


def load_plugin(path: str | Path) -> None:
    """Run a Python file, which may import its neighbours."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise UsageError(f"--plugin {path}: {no_such('file', file)}.")
    module = ModuleType(f"pcmamba_plugin_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        # Not imported: cached byte code would miss an edit within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        place = f", line {lines[-1]}" if lines else ""
        raise PcmError(f"--plugin {path}{place}: {type(error).__name__}: {error}") from None
    if file not in _loaded:
        _loaded.append(file)


def packed_plugins() -> bytes:
    """For `unpack_plugins` in a worker. What a script registered travels without that script."""
    own = {k: e for k, e in _entries.items() if e.digest and e.file not in _loaded}
    if not (own or _loaded):
        return b""
    import cloudpickle

    return pickle.dumps((sys.path, _loaded, cloudpickle.dumps(own)))


def unpack_plugins(packed: bytes) -> None:
    if not packed:
        return
    folders, files, own = pickle.loads(packed)
    sys.path += [folder for folder in folders if folder not in sys.path]
    for file in files:
        load_plugin(file)
    _entries.update(pickle.loads(own))


def _digest(function: Callable[..., Any], file: Path, namespace: dict[str, Any]) -> str:
    """Of the file, and of the user's modules beside or below it that it has imported."""
    if not file.is_file():  # a notebook
        import cloudpickle

        return hashlib.sha256(cloudpickle.dumps(function)).hexdigest()[:12]
    files, pending = {file}, [namespace]
    while pending:
        for value in list(pending.pop().values()):
            module = value if inspect.ismodule(value) else inspect.getmodule(value)
            if (other := _own_source(module, file.parent)) and other not in files:
                files.add(other)
                pending.append(vars(module))
    sources = (each.read_bytes().replace(b"\r\n", b"\n") for each in sorted(files))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def _own_source(module: ModuleType | None, folder: Path) -> Path | None:
    file = Path(getattr(module, "__file__", None) or "").resolve()
    installed = file.is_relative_to(_PACKAGE) or {"site-packages", "lib", "Lib"} & set(
        file.parts[len(folder.parts) :]
    )
    return file if file.is_file() and file.is_relative_to(folder) and not installed else None


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A user's annotations may name what is imported for type checkers alone."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
