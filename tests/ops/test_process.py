"""What our calls leave of the host program's process."""

import ast
import os
import platform
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import pcmamba
from pcmamba import ops
from pcmamba.ops import process, spinning
from pcmamba.ops.backends import backend_for

on_glibc = pytest.mark.skipif(process._glibc() is None, reason="needs glibc")


def in_a_new_process(program, **variables):
    settings = ("MALLOC_", "GLIBC_TUNABLES", "OMP_", "GOMP_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, env=kept | variables, text=True).split()


def overlapping(context, observe):
    """What two threads observe: in their blocks, and after the first has left its own."""
    turns = threading.Barrier(2, timeout=60)

    def first():
        with context(0):
            turns.wait()
            turns.wait()
            inside = observe()
        turns.wait()
        return inside, observe()

    def second():
        turns.wait()
        with context(1):
            turns.wait()
            turns.wait()
            inside = observe()
        return inside, observe()

    with ThreadPoolExecutor(2) as pool:
        return [job.result() for job in (pool.submit(first), pool.submit(second))]


def test_each_thread_has_its_own_back_end():
    seen = overlapping(
        lambda thread: ops.use_backend(["reference", None][thread]),
        lambda: backend_for(torch.device("cpu"), ("numba",)),
    )
    assert seen == [("reference", "numba"), ("numba", "numba")]


def test_the_thread_count_comes_back_in_every_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert overlapping(lambda _: process.one_thread(), torch.get_num_threads) == [(1, 3)] * 2
        with process.one_thread():
            with process.one_thread():
                pass
            assert torch.get_num_threads() == 1
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


@on_glibc
def test_freed_memory_is_kept_until_the_last_block_ends():
    program = """
import os, torch
from pcmamba.ops.process import training_process

def kept():
    resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
    block = torch.ones(25_000_000)
    held = resident()
    del block
    return held - resident() < 50e6

print(kept())
with training_process():
    with training_process():
        pass
    print(kept())
print(kept())
"""
    assert in_a_new_process(program) == ["False", "True", "False"]


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    for name in "OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME":
        monkeypatch.delenv(name, raising=False)


@pytest.mark.skipif(spinning._gnu_openmp() is None, reason="needs GNU OpenMP")
def test_a_spare_team_is_kept_only_while_the_machine_is_crowded(two_threads, monkeypatch):
    machine = SimpleNamespace(waited=1.0, crowded=True)

    def seconds_waited():
        machine.waited += 1000 * machine.crowded
        return machine.waited

    def threads():
        return set(Path("/proc/self/task").iterdir())

    def comes_to(wanted):
        for _ in range(3000):
            if wanted(len(threads() - before)):
                return True
            time.sleep(0.02)
        return False

    monkeypatch.setattr(spinning, "_seconds_waited", seconds_waited)
    monkeypatch.setattr(spinning, "CALM_SECONDS", 0.1)
    before = threads()
    with process.training_process():
        for _ in range(2):
            machine.crowded = False
            assert comes_to(lambda more: more == 1)  # the watcher
            machine.crowded = True
            assert comes_to(lambda more: more > os.cpu_count() + 1)
    assert comes_to(lambda more: more == 0)


def test_llvm_threads_sleep_for_the_block_unless_the_user_has_chosen(two_threads, monkeypatch):
    """A simulation of macOS and Windows."""
    times = []
    openmp = SimpleNamespace(kmp_get_blocktime=lambda: 200, kmp_set_blocktime=times.append)
    monkeypatch.setattr(spinning, "_llvm_openmp", lambda: openmp)
    with process.training_process():
        assert times == [0]
    monkeypatch.setenv("KMP_BLOCKTIME", "5")
    with process.training_process():
        assert times == [0, 200]


@pytest.mark.parametrize("system", ["win32", "darwin"])
def test_glibc_is_not_looked_for_off_linux(monkeypatch, system):
    """A simulation. In the Microsoft Store's Python, `libc_ver` cannot open the interpreter."""
    monkeypatch.setattr(platform, "libc_ver", lambda: pytest.fail("called"))
    monkeypatch.setattr(sys, "platform", system)
    assert process._glibc.__wrapped__() is None and spinning._gnu_openmp() is None


def test_no_private_name_of_torch_is_used():
    package = Path(pcmamba.__file__).parent
    found = []
    for file in (*package.glob("ops/**/*.py"), *package.glob("models/*.py")):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            names = []
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.Attribute):
                names = [ast.unparse(node)]
            for name in names:
                first, *rest = name.split(".")
                is_private = any(part[:1] == "_" and part[:2] != "__" for part in rest)
                if (first in ("torch", "nn", "F") and is_private) or "_dynamo" in name:
                    found.append(f"{file.name}: {name}")
    assert found == []
