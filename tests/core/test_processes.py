"""Forks and pools of processes, whatever other threads are doing."""

import subprocess
import sys

import processes
import pytest

POOL = """
import multiprocessing, sys
import numpy as np
import ferrule as fr

@fr.jit
def total(x):
    return fr.sum(x * 2)

def call(fn, n):
    return fn(fr.ones(n))

if __name__ == "__main__":
    total(np.ones(1 << 20))  # so that the parent has workers, and code
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print([float(x) for x in pool.starmap(call, [(total, 3), (total, 1 << 20), (fr.jit(fr.max), 2)])])
        try:
            pool.apply(call, (fr.jit(fr.max), 0))
        except fr.Error as error:
            print(error.op)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_functions_arrays_and_errors_pass_through_a_pool(method, tmp_path):
    (script := tmp_path / "pool.py").write_text(POOL)
    done = subprocess.run(
        [sys.executable, script, method], capture_output=True, text=True, timeout=240, check=True
    )
    assert done.stdout.splitlines() == ["[6.0, 2097152.0, 1.0]", "max"]


def test_a_fork_while_another_thread_traces():
    script = """
        import signal, threading
        parent, tracing, forked = os.getpid(), threading.Event(), threading.Event()
        @fr.jit
        def f(x):
            if os.getpid() == parent:
                tracing.set(), forked.wait()
            return x + 1
        thread = threading.Thread(target=f, args=(np.ones(2),))
        thread.start(), tracing.wait()
        if (child := os.fork()) == 0:
            signal.alarm(100)
            os._exit(int(fr.sum(f(np.ones(2)))))
        forked.set(), thread.join()
        report([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), f(np.ones(2)).tolist()])
    """
    assert processes.run(script) == [4, [2, 2]]


def test_forks_while_another_thread_imports_compiles_and_runs():
    script = """
        import gc, signal, threading, time
        sys.setswitchinterval(1e-4)
        def work(n):
            with fr.lazy():
                y = fr.nn.relu(fr.ones(n)) * 2
            return int(fr.jit(lambda x: fr.sum(x) + n)(y))
        def busy():
            while len(statuses) < int(sys.argv[1]):
                work(len(statuses) + 50)
        statuses, thread = [], threading.Thread(target=busy)
        thread.start()
        while len(statuses) < int(sys.argv[1]):
            time.sleep(0.013)
            if (child := os.fork()) == 0:
                signal.alarm(100)
                os._exit(work(3) + gc.isenabled())
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        thread.join()
        report(statuses)
    """
    assert processes.run(script, 8) == [10] * 8
