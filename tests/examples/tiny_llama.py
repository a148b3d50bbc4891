"""A tiny Llama with random weights, as the Hub lays one out, and its logits in NumPy with no cache."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

HIDDEN, WIDE, HEADS, SHARED, WIDTH, CONTEXT = 64, 96, 4, 2, 16, 300
CONFIG = {
    "model_type": "llama",
    "hidden_size": HIDDEN,
    "intermediate_size": WIDE,
    "num_attention_heads": HEADS,
    "num_key_value_heads": SHARED,
    "num_hidden_layers": 2,
    "max_position_embeddings": CONTEXT,
    "vocab_size": 264,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500,
    "rope_scaling": None,
    "bos_token_id": 258,
    "eos_token_id": 259,
}
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %} bot:"


def _weights():
    layer = {
        "input_layernorm": (HIDDEN,),
        "post_attention_layernorm": (HIDDEN,),
        **{f"self_attn.{part}_proj": (HIDDEN, HIDDEN) for part in "qo"},
        **{f"self_attn.{part}_proj": (SHARED * WIDTH, HIDDEN) for part in "kv"},
        **{f"mlp.{part}_proj": (WIDE, HIDDEN) for part in ("gate", "up")},
        "mlp.down_proj": (HIDDEN, WIDE),
    }
    shapes = {f"model.layers.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens": (264, HIDDEN), "model.norm": (HIDDEN,), "lm_head": (264, HIDDEN)}
    rng = np.random.default_rng(0)
    return {f"{name}.weight": rng.normal(len(s) == 1, 0.2, s).astype("f4") for name, s in shapes.items()}


WEIGHTS = _weights()


def tokenizer():
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "th", "12"]
    made = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, [("t", "h"), ("1", "2")]))
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    made.pre_tokenizer, made.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    made.add_special_tokens(["<s>", "</s>"])
    return made


def write_model(folder, weights=WEIGHTS, **settings):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG | settings))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    tokenizer().save(str(folder / "tokenizer.json"))
    save_file(weights, folder / "model.safetensors")
    return folder


def logits(tokens, weights=WEIGHTS):
    """For each position, in `float64`. Here the halves of a head rotate together."""
    n, w = len(tokens), {name.removesuffix(".weight"): x.astype("f8") for name, x in weights.items()}
    turns = np.exp(1j * np.arange(n)[:, None] * CONFIG["rope_theta"] ** (-np.arange(0, WIDTH, 2) / WIDTH))

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + CONFIG["rms_norm_eps"]) * w[name]

    def heads(name, x):
        split = (x @ w[name].T).reshape(n, -1, WIDTH).swapaxes(0, 1)
        return split.repeat(HEADS // len(split), axis=0)

    x = w["model.embed_tokens"][tokens]
    for layer in ("model.layers.0", "model.layers.1"):
        q, k, v = (heads(f"{layer}.self_attn.{p}_proj", norm(f"{layer}.input_layernorm", x)) for p in "qkv")
        q, k = ((y[..., : WIDTH // 2] + 1j * y[..., WIDTH // 2 :]) * turns for y in (q, k))
        shares = np.tril(np.exp((q @ k.conj().mT).real / WIDTH**0.5))
        mixed = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(n, -1)
        x = x + mixed @ w[f"{layer}.self_attn.o_proj"].T
        y = norm(f"{layer}.post_attention_layernorm", x)
        gate, up = (y @ w[f"{layer}.mlp.{part}_proj"].T for part in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{layer}.mlp.down_proj"].T
    return norm("model.norm", x) @ w["lm_head"].T


def greedy(tokens, count, weights=WEIGHTS):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(logits(tokens, weights)[-1].argmax()))
    return tokens[-count:]
