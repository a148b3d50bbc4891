"""Time the decoder of examples/generate.py beside transformers and llama.cpp, and against the memory's speed.

    python benchmarks/decoder.py [--model NAME_OR_FOLDER] [--llama-bench PATH] [--threads N] [--json FILE]

Each row is a process of its own, with the same number of threads. As in llama-bench, decoding is 64 tokens
from an empty cache and a prompt is 128 tokens; loading, compiling and tokenizing are not timed, and the best
of three runs counts. The quantized rows read the same GGUF files, which `ferrule quantize` makes.

The floor is the time to read the weights once, at the best rate that BLAS or Ferrule reaches on a matrix far
larger than the caches. Needs the `bench` and `models` extras; without llama-bench its rows are left out.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from isolation import hand_back, spawn

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from generate import DEFAULT_MODEL, continuation, read_model, read_tokenizer
from llama import Decoder
from pretrained import Weights, find_model

import ferrule as fr
from ferrule import cli
from ferrule.options import Options

DECODED, PROMPT, RUNS = 64, 128, 3
FIRST_TOKEN = 100
FORMATS = ("q8_0", "q4_0")
PEERS = {"float32": "transformers", **dict.fromkeys(FORMATS, "llama.cpp")}


@dataclass(frozen=True)
class Result:
    #: Tokens a second.
    decoding: float
    prompt: float
    #: Bytes: of the weights, and of the process at its largest.
    weights: int
    peak: int | None = None
    #: What greedy decoding gave.
    tokens: list[int] | None = None


def best_time(run: Callable[[], Any], runs: int = RUNS) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_memory() -> int | None:
    """Mapped files included. `getrusage` won't do, since a child starts with its parent's figure."""
    status = Path("/proc/self/status")
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) if status.exists() else None


def measure(decode: Callable[[int], list[int]], read: Callable[[list[int]], Any], weights: int) -> Result:
    prompt = list(range(FIRST_TOKEN, FIRST_TOKEN + PROMPT))
    read(prompt)
    tokens = decode(DECODED)
    speeds = DECODED / best_time(lambda: decode(DECODED)), PROMPT / best_time(lambda: read(prompt))
    return Result(*speeds, weights, peak_memory(), tokens)


def run_ferrule(path: str, threads: int, *, widen: bool = False) -> Result:
    os.environ["FERRULE_THREADS"] = str(threads)
    model, metadata = read_model(path)
    if widen:
        model = replace(model, weights=Weights({k: x.astype(fr.float32) for k, x in model.weights.items()}))
    decoder, _held_as_in_the_example = Decoder(model), read_tokenizer(metadata)

    def greedy(prompt: list[int], count: int) -> list[int]:
        return list(continuation(decoder, prompt, count, lambda logits: int(logits.argmax())))

    size = sum(array.nbytes for array in model.weights.values())
    return measure(lambda count: greedy([FIRST_TOKEN], count), lambda prompt: greedy(prompt, 1), size)


def run_transformers(path: str, threads: int) -> Result:
    """At its best: fused attention, and a bare loop in place of `generate`."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        path, dtype=torch.float32, attn_implementation="sdpa"
    )

    def decode(count: int) -> list[int]:
        tokens, cache = [FIRST_TOKEN], transformers.DynamicCache()
        for _ in range(count):
            tokens.append(int(model(torch.tensor([tokens[-1:]]), cache=cache).logits.argmax()))
        return tokens[1:]

    size = sum(parameter.nbytes for parameter in model.parameters())
    with torch.inference_mode():
        return measure(decode, lambda prompt: model(torch.tensor([prompt]), logits_to_keep=1), size)


def run_llama_bench(program: str, path: str, threads: int) -> Result:
    sizes = ["-p", str(PROMPT), "-n", str(DECODED), "-r", str(RUNS), "-t", str(threads)]
    command = [program, "-m", path, *sizes, "-ngl", "0", "-dev", "none", "-o", "json"]
    prompt, decoding = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return Result(max(decoding["samples_ts"]), max(prompt["samples_ts"]), decoding["model_size"])


def bandwidth(path: str, threads: int) -> float:
    """Bytes a second."""
    import threadpoolctl

    os.environ["FERRULE_THREADS"] = str(threads)
    matrix, vector = np.ones((1 << 17, 1 << 10), np.float32), np.ones(1 << 10, np.float32)
    compiled = fr.jit(fr.matmul)
    ours = best_time(lambda: compiled(matrix, vector), 20)
    with threadpoolctl.threadpool_limits(threads):
        return matrix.nbytes / min(ours, best_time(lambda: matrix @ vector, 20))


CHILDREN = {
    "bandwidth": bandwidth,
    "transformers": run_transformers,
    "ferrule": run_ferrule,
    "float32": lambda path, threads: run_ferrule(path, threads, widen=True),
}


def report(results: dict[tuple[str, str], Result], rate: float) -> None:
    """By the weights' format and the library. A wrong answer has no time."""
    expected = results["float32", "transformers"].tokens
    if any(results[weights, "ferrule"].tokens != expected for weights in ("float32", "as stored")):
        sys.exit("WRONG: the unquantized model's greedy tokens are not those of transformers")
    print(f"memory reads at {rate / 1e9:.1f} GB/s. Speeds are in tokens a second, and sizes in MB\n")
    print(
        "weights    library        size   peak  floor  decoding  of floor  of peer   prompt  of floor  of peer"
    )
    for (weights, library), result in results.items():
        floor, peer = rate / result.weights, results.get((weights, PEERS.get(weights, "")))
        peak = f"{result.peak / 1e6:.0f}" if result.peak else "-"
        line = f"{weights:11}{library:13}{result.weights / 1e6:6.0f}{peak:>7}{floor:7.0f}"
        for name, tokens_a_pass in (("decoding", 1), ("prompt", PROMPT)):
            speed = getattr(result, name)
            ratio = f"{speed / getattr(peer, name):.2f}x" if peer and peer is not result else "-"
            line += f"{speed:10.1f}{speed / (floor * tokens_a_pass):10.0%}{ratio:>8}"
        print(line)


def compare(
    folder: Path, threads: int, llama_bench: str | None
) -> tuple[dict[tuple[str, str], Result], float]:
    def child(name: str, path: Path) -> Any:
        # Only peers get the warm allocator, which would add to Ferrule's peak memory.
        process = name if name == "transformers" else "ferrule"
        return spawn(process, "--job", name, "--model", str(path)) or sys.exit(f"{name} failed")

    rate = child("bandwidth", folder)
    results = {
        ("float32", "transformers"): child("transformers", folder),
        ("float32", "ferrule"): child("float32", folder),
        ("as stored", "ferrule"): child("ferrule", folder),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for format in FORMATS:
            path = Path(scratch, f"{format}.gguf")
            cli.main(["quantize", str(folder), str(path), "--to", format])
            if llama_bench:
                results[format, "llama.cpp"] = run_llama_bench(llama_bench, str(path), threads)
            results[format, "ferrule"] = child("ferrule", path)
    return results, rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--llama-bench", default=shutil.which("llama-bench"), metavar="PATH")
    parser.add_argument("--threads", type=int, default=Options.from_environment().threads)
    parser.add_argument("--json", type=Path)
    for hidden, kind in (("--child", str), ("--job", str), ("--out", Path)):
        parser.add_argument(hidden, type=kind, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    if options.child:
        hand_back(CHILDREN[options.job](options.model, options.threads), options.out)
        return
    print(f"{options.model}, {options.threads} threads", flush=True)
    results, rate = compare(find_model(options.model), options.threads, options.llama_bench)
    report(results, rate)
    if options.json:
        rows = [{"format": key[0], "library": key[1], **asdict(result)} for key, result in results.items()]
        options.json.write_text(json.dumps({"bandwidth": rate, "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
