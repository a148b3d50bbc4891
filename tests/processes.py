"""Running a script in a fresh Python, for what is settled once in each process."""

import json
import os
import subprocess
import sys
import textwrap


def start(script, *args, **environment):
    """The script has `np` and `fr`, and answers by calling `report`."""
    prelude = "import json, os, sys, numpy as np, ferrule as fr\nreport = lambda x: print(json.dumps(x))\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + textwrap.dedent(script), *map(str, args)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, f"status {process.returncode}\n{err}"
    return json.loads(out)


def run(script, *args, **environment):
    return finish(start(script, *args, **environment))
