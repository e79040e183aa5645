import json
import os
import signal
import subprocess
import sys

import pytest

from pcmamba import parallel
from pcmamba.errors import PcmError

EAGER = """
import json, os, signal, time
from pcmamba import parallel
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
parallel.TRIAL_SECONDS, parallel.WORKER_SECONDS, parallel.usable_cores = 0, 1e-12, lambda: 2
"""


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(parallel, "WORKER_SECONDS", 1e-12)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)


def test_a_small_job_stays_in_this_process():
    assert set(parallel.ordered_map(lambda _: os.getpid(), range(50), 50)) == {os.getpid()}
    assert list(parallel.ordered_map(abs, [], 0)) == []


def test_workers_keep_the_order_and_read_only_a_little_ahead(eager):
    taken = []
    items = (taken.append(n) or n for n in range(3000))
    results = []
    for result in parallel.ordered_map(lambda n: (n * n, os.getpid()), items, 3000):
        results.append(result)
        assert len(taken) - len(results) <= 5 * parallel.LARGEST_BATCH
    assert [square for square, _ in results] == [n * n for n in range(3000)]
    assert results[-1][1] != os.getpid()


def test_an_error_in_a_worker_reaches_the_caller(eager):
    with pytest.raises(ZeroDivisionError):
        list(parallel.ordered_map(lambda n: 1 / n, [3, 2, 1, 0, 1], 5))


def test_a_killed_worker_is_a_clear_error(eager):
    with pytest.raises(PcmError, match="lack of memory"):
        list(parallel.ordered_map(lambda n: n or os._exit(1), [3, 2, 1, 0, 1], 5))


def test_a_script_without_a_main_guard_runs_once_under_spawn(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"{EAGER}import multiprocessing; multiprocessing.set_start_method('spawn')\n"
        "def threads(n): return n, os.environ['NUMBA_NUM_THREADS']\n"
        "os.environ['NUMBA_NUM_THREADS'] = '8'\n"
        "print(json.dumps(list(parallel.ordered_map(threads, range(4), 4))))",
        encoding="utf-8",
    )
    done = subprocess.run([sys.executable, script], capture_output=True, timeout=120)
    assert json.loads(done.stdout) == [[0, "8"], [1, "8"], [2, "1"], [3, "1"]]
    assert not done.stderr


@pytest.mark.skipif(os.name == "nt", reason="signals a process group")
def test_a_worker_that_is_replaced_for_its_size_is_not_mentioned(tmp_path):
    """loky watches its workers' memory wherever it finds psutil. This one sees it grow."""
    (tmp_path / "psutil.py").write_text(
        "import time\n"
        "class Process:\n"
        "    def __init__(self, pid): self.rss = time.time() * 1e9\n"
        "    def memory_info(self): return self\n"
    )
    work = "lambda _: time.sleep(0.5) or os.getpid()"
    script = EAGER + f"print(len(set(parallel.ordered_map({work}, range(14), 14))))"
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
    assert int(done.stdout) > 3
    assert not done.stderr


def test_ctrl_c_stops_the_workers_quietly():
    code = EAGER + (
        "try:\n"
        "    naps = [0, 0] + [0] * 64 + [1000] * 2000\n"
        "    for done, _ in enumerate(parallel.ordered_map(time.sleep, naps, len(naps))):\n"
        "        if done == 2: print(flush=True)\n"
        "except KeyboardInterrupt: raise SystemExit(130)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **pipes) as job:
        job.stdout.readline()
        os.killpg(job.pid, signal.SIGINT)
        _, errors = job.communicate(timeout=120)  # ends when no worker holds the pipes
    assert (job.returncode, errors) == (130, b"")


@pytest.mark.skipif(os.name == "nt", reason="Windows does not tell a process that it is orphaned")
def test_workers_end_with_a_parent_killed_while_they_start():
    code = EAGER + (
        "def items():\n"
        "    yield from (1, 2)\n"
        "    os.kill(os.getpid(), 9)\n"
        "list(parallel.ordered_map(abs, items(), 10))\n"
    )
    # The pipes close only when every worker has gone.
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert done.returncode == -signal.SIGKILL


def test_only_the_item_that_kills_its_worker_is_lost(eager):
    items = [3, 2, *range(1, 100), 0, *range(1, 400)]
    results = parallel.ordered_map(lambda n: n or os._exit(1), items, len(items), lambda n: "lost")
    assert list(results) == [n or "lost" for n in items]


def test_an_item_that_kills_a_worker_once_is_tried_again(eager, tmp_path):
    def work(n):
        if n == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return n

    assert list(parallel.ordered_map(work, range(9), 9)) == list(range(9))
