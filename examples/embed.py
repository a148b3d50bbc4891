"""Embed sentences with a BERT encoder that is compiled once for every length.

    python examples/embed.py sentences.txt --out vectors.npy

The input is UTF-8 text with one sentence a line. Row i of the output is the mean-pooled, normalized
embedding of line i, blank lines included. Needs the `models` extra.
"""

import argparse
import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pretrained import Config, InputError, Weights, find_model, read_config, read_tokenizer, read_weights
from rich.console import Console
from rich.progress import track

import ferrule as fr

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RESAVE = "Save it as plain UTF-8 text"


def gelu(x: fr.Array) -> fr.Array:
    return 0.5 * x * (1 + fr.erf(x * math.sqrt(0.5)))


def gelu_tanh(x: fr.Array) -> fr.Array:
    return 0.5 * x * (1 + fr.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def relu(x: fr.Array) -> fr.Array:
    return fr.maximum(x, 0)


def softmax(x: fr.Array) -> fr.Array:
    e = fr.exp(x - fr.max(x, axis=-1, keepdims=True))
    return e / fr.sum(e, axis=-1, keepdims=True)


ACTIVATIONS = {"gelu": gelu, "gelu_new": gelu_tanh, "gelu_pytorch_tanh": gelu_tanh, "relu": relu}


@dataclass(frozen=True)
class Bert:
    """Plain array code, which runs with or without `jit`. Below, n is the number of tokens."""

    config: Config
    weights: Weights

    def embed(self, tokens: fr.Array) -> fr.Array:
        """From n token ids to one vector of length 1."""
        x = self.look_up(tokens)  # (n, hidden)
        for i in range(self.config.num_hidden_layers):
            x = self.layer(f"encoder.layer.{i}", x)
        pooled = fr.mean(x, axis=0)
        return pooled / fr.sqrt(fr.sum(pooled * pooled))

    def look_up(self, tokens: fr.Array) -> fr.Array:
        word = self.weights["embeddings.word_embeddings.weight"][tokens]
        segment = self.weights["embeddings.token_type_embeddings.weight"][0]
        position = self.weights["embeddings.position_embeddings.weight"][: tokens.shape[0]]
        return self.norm("embeddings.LayerNorm", word + segment + position)

    def layer(self, name: str, x: fr.Array) -> fr.Array:
        mixed = self.linear(f"{name}.attention.output.dense", self.attention(f"{name}.attention.self", x))
        x = self.norm(f"{name}.attention.output.LayerNorm", x + mixed)
        wide = ACTIVATIONS[self.config.hidden_act](self.linear(f"{name}.intermediate.dense", x))
        return self.norm(f"{name}.output.LayerNorm", x + self.linear(f"{name}.output.dense", wide))

    def attention(self, name: str, x: fr.Array) -> fr.Array:
        heads = self.config.num_attention_heads
        width = self.config.hidden_size // heads

        def by_head(part: str) -> fr.Array:
            split = fr.reshape(self.linear(f"{name}.{part}", x), (x.shape[0], heads, width))
            return fr.permute_dims(split, (1, 0, 2))  # (heads, n, width)

        scores = by_head("query") @ by_head("key").mT * width**-0.5  # (heads, n, n)
        mixed = softmax(scores) @ by_head("value")
        return fr.reshape(fr.permute_dims(mixed, (1, 0, 2)), x.shape)

    def linear(self, name: str, x: fr.Array) -> fr.Array:
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def norm(self, name: str, x: fr.Array) -> fr.Array:
        x = x - fr.mean(x, axis=-1, keepdims=True)
        x = x / fr.sqrt(fr.mean(x * x, axis=-1, keepdims=True) + self.config.layer_norm_eps)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


def build_encoder(folder: Path, config: Config, device: str = "cpu") -> fr.Jitted:
    """Naming the length makes it symbolic, so the first sentence compiles the program for all the others."""
    if config.hidden_act not in ACTIVATIONS:
        raise InputError(
            f"hidden_act is {config.hidden_act!r}, and this example has {', '.join(ACTIVATIONS)}"
        )
    model = Bert(config, read_weights(folder, device))
    return fr.jit(model.embed, shapes={"tokens": "n"}, bounds={"n": config.max_position_embeddings})


def read_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = [line.removesuffix("\n") for line in file]
    for number, line in enumerate(lines, 1):
        if re.search("[\udc80-\udcff]", line):  # these escapes stand for bytes that didn't decode
            raise InputError(f"{path}, line {number}: not UTF-8, but UTF-16 or another encoding. {RESAVE}")
        if "\0" in line:
            raise InputError(f"{path}, line {number}: a NUL byte, as in UTF-16 or a binary file. {RESAVE}")
    return lines


def embed_file(file: Path, model: str, device: str, out: Path) -> None:
    lines, folder = read_lines(file), find_model(model)
    config = read_config(folder)
    limit = config.max_position_embeddings
    tokenizer, encode = read_tokenizer(folder, limit), build_encoder(folder, config, device)
    vectors = np.empty((len(lines), config.hidden_size), np.float32)
    for row, line in enumerate(track(lines, "Embedding", console=Console(stderr=True))):
        tokens = tokenizer.encode(line)
        if tokens.overflowing:
            print(f"line {row + 1} is truncated to the model's maximum of {limit} tokens", file=sys.stderr)
        vectors[row] = encode(fr.asarray(tokens.ids, device=device)).to_device("cpu")
    if blank := sum(not line.strip() for line in lines):
        print(f"blank lines: {blank}. Each keeps its row, so that rows match lines", file=sys.stderr)
    fr.save(out, vectors)
    print(f"Wrote {len(vectors)} x {config.hidden_size} to {out}")
    print(
        f"Programs from an earlier run: {encode.stats.disk_hits}; compilations: {encode.stats.compilations}"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE", help="one sentence a line")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, metavar="NAME_OR_FOLDER", help="default: %(default)s"
    )
    parser.add_argument("--device", default="cpu", metavar="D", help="default: %(default)s")
    parser.add_argument("--out", type=Path, required=True, metavar="vectors.npy")
    options = parser.parse_args(arguments)
    if options.out.suffix != ".npy" or not options.out.parent.is_dir():  # now, and not after the work
        parser.error(f"--out must be a .npy file in a folder that exists, not {options.out}")
    try:
        embed_file(options.file, options.model, options.device, options.out)
    except (InputError, OSError, fr.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
