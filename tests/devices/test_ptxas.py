"""NVIDIA's assembler takes all the PTX that Ferrule writes. No card is needed.

FERRULE_TEST_ALL=1 assembles every primitive on every dtype.
"""

import functools
import importlib.metadata
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conformance_cases import EVERY_PRIMITIVE

import ferrule as fr
from ferrule.conformance import batches
from ferrule.dtypes import ALL, EXTENDED
from ferrule.engines import cuda
from ferrule.engines.cuda.ptx import OLDEST, to_ptx
from ferrule.kernels.library.catalogue import examples
from ferrule.schedule import prepare
from ferrule.schedule.gpu.workgroups import Workgroup
from ferrule.transforms.staging import stage

WORKLOADS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/workloads.py"))["WORKLOADS"]
BATCHES = (
    list(batches(ALL + EXTENDED, ALL + EXTENDED)) if os.environ.get("FERRULE_TEST_ALL") else EVERY_PRIMITIVE
)
KERNELS = examples()
#: The factor by which the benchmarks grow on a GPU.
SCALE = 8


@functools.cache
def ptxas():
    if found := shutil.which("ptxas"):
        return found
    return next(
        file.locate() for file in importlib.metadata.files("nvidia-cuda-nvcc") if file.name == "ptxas"
    )


def complaints(texts, folder):
    """What the assembler says of each text that it refuses."""
    found, source = [], folder / "kernel.ptx"
    for text in dict.fromkeys(texts):
        source.write_text(text)
        for target in ("sm_80", "sm_90"):
            command = [ptxas(), "-arch", target, source, "-o", folder / "kernel.cubin"]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                found.append(done.stderr)
    return found


def emitted(fn, args):
    """What `program.emit("ptx")` gives, without compiling for the CPU or making the arrays."""
    return cuda.emit(prepare(stage(fn, args).graph, "cuda")[0])


@pytest.mark.parametrize(
    "batch",
    [b for b in BATCHES if b.group != "libraries" and not b.eager],
    ids=lambda b: f"{b.group}-{b.dtype}",
)
def test_every_primitive_assembles(batch, tmp_path):
    texts = emitted(batch.function(), batch.args)
    assert texts and complaints(texts, tmp_path) == []


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_benchmark_assembles(name, tmp_path):
    work = WORKLOADS[name]
    fn = functools.partial(work.fn, fr)
    args = work.make(lambda dtype, *shape: np.broadcast_to(np.zeros((), dtype), shape), SCALE)[0]
    texts = emitted(fr.grad(fn, argnums=work.grad) if work.grad else fn, args)
    assert complaints(texts, tmp_path) == []
    assert texts or work.group == "contraction"  # a product alone is all the library's


def test_the_assembler_refuses_damaged_text(tmp_path):
    [text] = fr.jit(lambda x: x + x).compile(np.float32([1, 2])).emit("ptx")
    assert complaints([text], tmp_path) == []
    assert len(complaints([text.replace("add.rn.f32", "add.rn.f33")], tmp_path)) == 2


@pytest.mark.parametrize("name", KERNELS)
def test_every_library_kernel_assembles(name, tmp_path):
    assert complaints([to_ptx(KERNELS[name]._current().launchable.lowered.verified, OLDEST)], tmp_path) == []


def test_a_kernel_takes_as_many_parameters_as_the_assembler(tmp_path):
    def with_sizes(count):
        group = Workgroup()
        group.store(group.writes("target", fr.int64), group.lane, [group.sizes(count)[-1]])
        return to_ptx(group.finish("many"), OLDEST)

    assert complaints([with_sizes(4092)], tmp_path) == []
    with pytest.raises(fr.errors.UnsupportedError, match="4,094 arrays and sizes"):
        with_sizes(4093)
