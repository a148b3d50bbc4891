"""`import ferrule` is quick because it loads little, and what it defers is there when it is wanted."""

import numpy as np
import processes

import ferrule as fr

DEFERRED = [
    "check",
    "cli",
    "conformance",
    "distributed",
    "fft",
    "io",
    "kernels",
    "linalg",
    "nn",
    "optim",
    "quantization",
    "random",
    "schedule",
    "special",
    "engines.cache",
    "engines.cpu",
    "engines.cuda",
    "engines.gpu",
    "engines.llvm",
    "engines.webgpu",
    "ir.nodes",
    "saved.programs",
]
HEAVY = [
    "llvmlite",
    "scipy",
    "z3",
    "optree",
    "opt_einsum",
    "rich",
    "safetensors",
    "gguf",
    "mpi4py",
    "wgpu",
    "tree_sitter",
]


def test_importing_and_eager_code_load_no_compiler():
    loaded = processes.run(
        "fr.sum(fr.exp(fr.ones(3)) + 1); report([*sys.modules])", FERRULE_EAGER="reference"
    )
    assert {*HEAVY, *(f"ferrule.{name}" for name in DEFERRED)} & set(loaded) == set()


def test_every_public_name_is_listed_and_found():
    script = """
        unlisted = sorted({*fr.__all__} - {*dir(fr)})
        exec("from ferrule import *", names := {})
        import ferrule.io, ferrule.einsum.order
        kinds = [type(names[name]).__name__ for name in ("einsum", "linalg", "load", "QuantizedArray")]
        report([unlisted, hasattr(fr, "linal"), fr.load is ferrule.io.load, kinds[:3]])
    """
    assert processes.run(script) == [[], False, True, ["function", "module", "function"]]


def test_eight_threads_meet_the_compiler_and_the_families_at_once():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        uses = [
            lambda x: fr.linalg.det(x), lambda x: fr.real(fr.fft.fft(x)), lambda x: fr.nn.relu(x),
            lambda x: fr.special.expit(x * 0), lambda x: fr.einsum("ij,jk", x, x), lambda x: fr.sort(x),
            lambda x: fr.grad(fr.sum)(x), lambda x: fr.cumsum(x, axis=0),
        ]
        with ThreadPoolExecutor(8) as pool:
            report([*pool.map(lambda use: float(fr.sum(fr.jit(use)(2 * np.eye(2)))), uses)])
    """
    assert processes.run(script) == [4, 4, 4, 2, 8, 4, 4, 6]


def test_a_container_that_is_imported_after_the_first_trace_is_taken_apart():
    script = """
        f = fr.jit(lambda q: q @ fr.ones(32, dtype=fr.float32))
        f(np.ones((1, 32), "f4"))
        sums = [f(fr.quantize(np.full((1, 32), 127 * n, "f4"), "q8_0")).item() for n in (1, 2)]
        report([sums, f.stats.compilations])
    """
    assert processes.run(script) == [[32 * 127, 64 * 127], 2]


def test_a_saved_program_brings_the_families_that_it_names(tmp_path):
    def fn(x):
        return fr.linalg.det(x) + fr.sum(fr.real(fr.fft.fft(x))) + fr.sum(fr.special.expit(x * 0))

    fr.jit(fn).compile(np.eye(2)).save(tmp_path / "p")
    assert processes.run("report(float(fr.load_program(sys.argv[1])(np.eye(2))))", tmp_path / "p") == 5
