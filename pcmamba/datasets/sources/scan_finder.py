"""Finds the file that a catalogue's cell means, though its case, extension or folders differ."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from pcmamba.datasets.sources.names import folded


class ScanFinder:
    """A look-up takes the same time however many scans share a name."""

    def __init__(self, root: Path, scans: Sequence[Path]) -> None:
        self.root = root
        self.by_ending: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
        self.by_path: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)  # from the root
        of_root = _folded(root.absolute().parts)
        for scan in scans:
            inside = scan.is_relative_to(root)
            above = of_root if inside else ()
            below = _folded((scan.relative_to(root) if inside else scan).parent.parts)
            for name in {folded(scan.name), folded(scan.stem)}:
                self.by_path[*below, name].append(scan)
                whole = (*above, *below, name)
                for start in range(len(whole)):
                    self.by_ending[whole[start:]].append(scan)

    def find(self, cell: str) -> list[Path]:
        exact = self.root / cell.replace("\\", "/")
        if exact.is_file():
            return [exact]
        written = PureWindowsPath(cell)
        wanted = _folded(written.parts)
        if not written.anchor:
            return self.by_ending.get(wanted, [])
        # An absolute path was written on another computer, where other folders came first.
        for start in range(len(wanted)):
            if found := self.by_path.get(wanted[start:]):
                return found
        return []


def _folded(parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(folded, parts))
