"""Kernels typed into IPython, which is also what a notebook runs."""

import subprocess
import sys

import pytest

pytest.importorskip("IPython")

HEAD = "@k.kernel(workgroup=4)\ndef fill(out: k.Out[fr.int64]):\n"
CELLS = [
    "import ferrule as fr\nfrom ferrule import kernels as k\nSTEP = 2\nx = fr.zeros(4, dtype=fr.int64)",
    "@k.function\ndef scaled(i):\n    return i * STEP",
    f"%pwd\n{HEAD}    out[k.global_id(0)] = scaled(k.local_id(0))  # naïve",
    "fill.launch(x, groups=1); print(x.tolist())",
    "STEP = 3\nfill.launch(x, groups=1); print(x.tolist())",
    f"\n\n{HEAD}    out[k.global_id(0)] = 7",
    "fill.launch(x, groups=1); print(x.tolist())",
    f"y = 1\n{HEAD}    out[0] = k.local_id(0)",
    "[fault] = k.verify(fill).errors; print([fault.code, fault.line])",
    "try: fill.launch(x, groups=1)\nexcept fr.Error as error: print(['out[0] = k.local_id(0)' in str(error)])",
]
SESSION = f"""
from IPython.core.interactiveshell import InteractiveShell
for cell in {CELLS!r}:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""


def test_cells_are_read_redefined_and_quoted(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", SESSION], capture_output=True, text=True, check=False)
    printed = [line for line in done.stdout.splitlines() if line.startswith("[")]
    assert printed == ["[0, 2, 4, 6]", "[0, 3, 6, 9]", "[7, 7, 7, 7]", "['V200', 4]", "[True]"], done.stdout
