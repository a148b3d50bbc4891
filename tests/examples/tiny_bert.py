"""A tiny BERT with random weights, and its embeddings in double precision by NumPy alone."""

import json
import math

import numpy as np
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", "on", "a", "mat", "cafe"]
HIDDEN, WIDE, POSITIONS = 12, 20, 19
CONFIG = {
    "model_type": "bert",
    "hidden_size": HIDDEN,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": POSITIONS,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
}
LAYER = {
    **{f"attention.self.{part}": (HIDDEN, HIDDEN) for part in ("query", "key", "value")},
    "attention.output.dense": (HIDDEN, HIDDEN),
    "attention.output.LayerNorm": (HIDDEN,),
    "intermediate.dense": (WIDE, HIDDEN),
    "output.dense": (HIDDEN, WIDE),
    "output.LayerNorm": (HIDDEN,),
}
ACTIVATIONS = {
    "gelu": np.vectorize(lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
    "gelu_new": lambda x: x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "relu": lambda x: x * (x > 0),
}


def random_weights():
    tables = {"word": len(WORDS), "position": POSITIONS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, HIDDEN) for name, rows in tables.items()}
    layers = {f"encoder.layer.{i}.{name}": shape for i in range(2) for name, shape in LAYER.items()}
    for name, shape in {"embeddings.LayerNorm": (HIDDEN,), **layers}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    return {name: 0.7 * rng.standard_normal(shape, dtype="f4") for name, shape in shapes.items()}


WEIGHTS = random_weights()


def write_model(folder, weights=WEIGHTS, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | settings))
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    save_file(weights, folder / "model.safetensors")
    tokenizer = BertWordPieceTokenizer(str(folder / "vocab.txt"))
    tokenizer.enable_padding(length=8)  # published files carry such settings, which must be overridden
    tokenizer.enable_truncation(8)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def expected(line, **settings):
    """`line` is words of the vocabulary."""
    config = CONFIG | settings
    w = {name: array.astype("f8") for name, array in WEIGHTS.items()}

    def dense(name, x):
        return np.einsum("oi,ni->no", w[name + ".weight"], x) + w[name + ".bias"]

    def norm(name, x):
        z = (x.T - x.mean(1)) / np.sqrt(x.var(1) + config["layer_norm_eps"])
        return z.T * w[name + ".weight"] + w[name + ".bias"]

    def head(q, k, v):
        odds = np.exp(np.inner(q, k) / math.sqrt(q.shape[1]))
        return np.array([np.average(v, axis=0, weights=row) for row in odds])

    ids = [WORDS.index(word) for word in ["[CLS]", *line.split()[: POSITIONS - 2], "[SEP]"]]
    rows = {"word": ids, "position": range(len(ids)), "token_type": [0] * len(ids)}
    x = norm("embeddings.LayerNorm", sum(w[f"embeddings.{k}_embeddings.weight"][i] for k, i in rows.items()))
    for at in (f"encoder.layer.{i}." for i in range(config["num_hidden_layers"])):
        parts = [dense(at + "attention.self." + part, x) for part in ("query", "key", "value")]
        mixed = np.hstack([*map(head, *(np.hsplit(part, config["num_attention_heads"]) for part in parts))])
        x = norm(at + "attention.output.LayerNorm", x + dense(at + "attention.output.dense", mixed))
        wide = ACTIVATIONS[config["hidden_act"]](dense(at + "intermediate.dense", x))
        x = norm(at + "output.LayerNorm", x + dense(at + "output.dense", wide))
    return x.sum(0) / np.linalg.norm(x.sum(0))
