"""Seeded damage to files, and a cap on what reading them may cost.

PCM_FUZZ multiplies the number of inputs, for a longer search than every test run can afford.
"""

import copy
import faulthandler
import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pcmamba.errors import PcmError

SCALE = int(os.environ.get("PCM_FUZZ", 1))
HANG_SECONDS = 60
SPARE_BYTES = 2**30
SHARP = [
    *(b"0", b"-1", b"255", b"65536", b"249999999", b"1000000000", b"9" * 400, b"1e999", b"nan"),
    *(b"\n", b"\r", b"\0", b'"', b",", b";", b"\t", b" ", b"#", b".", b"\xff\xff\xff\x7f"),
    *(word.encode() for word in ("list", "element face 9\n", "x", "file", "label", "²", "俑")),
    *(b"[", b"{", b": ", b"&a ", b"*a", b"!!int ", b"2001-13-45", b"a." * 2000, b"[" * 2000),
]
ODD_VALUES = [
    *(None, True, -1, 0, 1, 2, 256, 16_384, 65_536, 10**9, 10**400, 0.5, 1e-320, 1e308),
    *("", "a", "..", "\x1b[2J", "\ud800", "parts", "reconstruction", "dgcnn", "unscaled"),
    *([], [0], [0, 300], [16_384] * 8, ["a", "a"], {}, {"a": 1}),
]

_pieces = st.sampled_from(SHARP) | st.binary(max_size=4)
byte_edits = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 9), _pieces), max_size=4)
value_edits = st.lists(
    st.tuples(st.integers(0, 9999), st.sampled_from([*ODD_VALUES, ...])), min_size=1, max_size=2
)


def fuzz(examples, **strategies):
    chosen = settings(max_examples=examples * SCALE, suppress_health_check=list(HealthCheck))
    return lambda test: chosen(given(**strategies)(test))


def with_bytes_edited(data, edits):
    """Each edit replaces some bytes, or with a length of 9 a whole number."""
    for place, length, new in edits:
        start = place % (len(data) + 1)
        end = start + length
        if length == 9 and (number := re.compile(rb"\d+").search(data, start)):
            start, end = number.span()
        data = data[:start] + new + data[end:]
    return data


def with_values_edited(document, edits):
    """Each edit replaces one value anywhere in a JSON document; `...` removes it."""
    document = copy.deepcopy(document)
    for place, new in edits:
        slots = list(_slots(document))
        holder, key = slots[place % len(slots)]
        if new is ...:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(new)
    return document


def _slots(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _slots(holder[key])


@contextmanager
def works_or_is_refused():
    """Any other exception fails the test, as does a hang or, on Linux, another gigabyte."""
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
    try:
        with _memory_cap():
            yield
    except PcmError as error:
        assert "computer's memory" not in str(error)
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def _memory_cap():
    if sys.platform != "linux":
        yield
        return
    import resource

    limits = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + SPARE_BYTES, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
