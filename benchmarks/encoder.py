"""Time the encoder of examples/embed.py beside transformers on PyTorch, one sentence at a time.

    python benchmarks/encoder.py [--model NAME_OR_FOLDER] [--threads N] [--passes N] [--json FILE]

Each library has a process of its own, the same number of threads and an empty compile cache. Loading and
tokenizing are not timed. The first call is Ferrule's whole wait: starting LLVM, tracing and compiling. After
a pass to warm up, a sentence's time is its median over the passes. Needs the `bench` and `models` extras.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from isolation import hand_back, spawn

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from embed import DEFAULT_MODEL, build_encoder, read_lines
from pretrained import find_model, read_config, read_tokenizer

import ferrule as fr
from ferrule.options import Options

#: Model-written English, from 3 to 60 words a sentence.
SENTENCES = Path(__file__).with_name("sentences.txt")
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Result:
    vectors: np.ndarray
    #: Seconds: the first call, and each sentence's median.
    first: float
    times: np.ndarray
    compilations: int | None = None


def timed(encode: Callable[[Any], Any], tokens: Any) -> float:
    start = time.perf_counter()
    encode(tokens)
    return time.perf_counter() - start


def measure(encode: Callable[[Any], Any], inputs: list[Any], passes: int) -> Result:
    first = timed(encode, inputs[0])
    vectors = np.stack([np.asarray(encode(tokens)) for tokens in inputs])
    times = [[timed(encode, tokens) for tokens in inputs] for _ in range(passes)]
    return Result(vectors, first, np.median(times, axis=0))


def run_ferrule(folder: Path, sentences: list[str], threads: int, passes: int) -> Result:
    os.environ["FERRULE_THREADS"] = str(threads)
    config = read_config(folder)
    tokenizer = read_tokenizer(folder, config.max_position_embeddings)
    encode = build_encoder(folder, config)
    result = measure(encode, [fr.asarray(tokenizer.encode(text).ids) for text in sentences], passes)
    return replace(result, compilations=encode.stats.compilations)


def run_transformers(folder: Path, sentences: list[str], threads: int, passes: int) -> Result:
    """At its best: fused attention, and neither the pooler nor a mask, which one sentence doesn't need."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(
        folder, add_pooling_layer=False, attn_implementation="sdpa"
    )

    def encode(tokens: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(model(tokens).last_hidden_state[0].mean(0), dim=0)

    inputs = [tokenizer(text, truncation=True, return_tensors="pt").input_ids for text in sentences]
    with torch.inference_mode():
        return measure(encode, inputs, passes)


RUNNERS = {"ferrule": run_ferrule, "transformers": run_transformers}


def summary(result: Result) -> dict[str, float]:
    return {"first call": result.first, "median": float(np.median(result.times)), "total": result.times.sum()}


def report(ours: Result, theirs: Result) -> dict[str, Any]:
    """Print the comparison, and return its figures. A wrong answer has no time."""
    difference = float(np.abs(ours.vectors - theirs.vectors).max())
    print(f"largest difference: {difference:.1e} (at most {TOLERANCE:.0e} is allowed)")
    if not difference <= TOLERANCE:
        sys.exit("WRONG: the embeddings disagree")
    print(f"compilations: {ours.compilations}\n")
    print(f"{'ms':12}{'ferrule':>12}{'transformers':>16}   transformers / ferrule")
    mine, peer = summary(ours), summary(theirs)
    for key in mine:
        print(f"{key:12}{mine[key] * 1e3:12.2f}{peer[key] * 1e3:16.2f}   {peer[key] / mine[key]:.2f}x")
    return {
        "difference": difference,
        "compilations": ours.compilations,
        "ferrule": mine,
        "transformers": peer,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int, default=Options.from_environment().threads)
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--json", type=Path)
    for hidden, kind in (("--child", str), ("--out", Path)):
        parser.add_argument(hidden, type=kind, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if min(options.threads, options.passes) < 1:
        parser.error("--threads and --passes must be at least 1")
    folder, sentences = find_model(options.model), read_lines(SENTENCES)
    if options.child:
        result = RUNNERS[options.child](folder, sentences, options.threads, options.passes)
        hand_back(result, options.out)
        return
    print(f"{options.model}: {len(sentences)} sentences, batch size 1, {options.threads} threads", flush=True)
    figures = report(*(spawn(name, "--model", str(folder)) or sys.exit(f"{name} failed") for name in RUNNERS))
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
