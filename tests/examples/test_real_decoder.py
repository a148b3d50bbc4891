"""The published language model against transformers, and what quantizing costs it."""

import os

import numpy as np
import pytest
from embed import read_lines
from encoder import SENTENCES
from generate import DEFAULT_MODEL, continuation, encode, quantized, read_model, read_tokenizer
from llama import Decoder, Llama
from pretrained import find_model
from threadpoolctl import threadpool_limits
from tiny_llama import write_model

import ferrule as fr

pytestmark = pytest.mark.skipif(
    os.environ.get("FERRULE_TEST_MODELS") != "1",
    reason="downloads a model and needs the bench extra: set FERRULE_TEST_MODELS=1",
)

PROMPTS = [("Why is the sky blue?", False), ("def fibonacci(n):", True), ("Écris un poème sur 1789.", False)]


def their_logits(folder):
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)  # its threads spin, and crawl when other tests share the cores
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    return lambda tokens: model(torch.tensor([tokens])).logits[0].numpy()


def our_logits(model, tokens):
    """Without `jit`."""
    cache = Decoder(model).cache
    with threadpool_limits(1, "blas"):  # its idle threads would spin through every quantized product
        return np.asarray(model.logits(model.states(fr.asarray(tokens), cache, 0)[0]))


def perplexity(logits, tokens):
    return float(fr.exp(fr.nn.cross_entropy(logits[:-1], fr.asarray(tokens[1:]))))


@pytest.fixture(scope="module")
def published():
    model, metadata = read_model(DEFAULT_MODEL)
    return model, metadata, their_logits(find_model(DEFAULT_MODEL))


def test_greedy_text_is_that_of_transformers(published):
    from transformers import AutoTokenizer

    model, metadata, oracle = published
    decoder, theirs = Decoder(model), AutoTokenizer.from_pretrained(find_model(DEFAULT_MODEL))
    for text, raw in PROMPTS:
        prompt = encode(text, read_tokenizer(metadata), metadata, raw)
        chat = theirs.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
        assert prompt == (theirs(text) if raw else chat)["input_ids"]
        tokens = list(continuation(decoder, prompt, 64, lambda logits: int(logits.argmax())))
        # If each token is its choice after those before, it would have generated them all.
        assert oracle(prompt + tokens).argmax(-1)[-65:-1].tolist() == tokens


def test_q8_0_perplexity_is_within_one_percent(published):
    model, metadata, oracle = published
    tokens = read_tokenizer(metadata).encode(" ".join(read_lines(SENTENCES))).ids[:384]
    rounded = Llama(model.config, {name: quantized(x, "q8_0") for name, x in model.weights.items()})
    exact, ours = perplexity(oracle(tokens), tokens), perplexity(our_logits(rounded, tokens), tokens)
    assert 0 < abs(ours / exact - 1) < 0.01


@pytest.mark.parametrize("kind", ["linear", "llama3"])
def test_stretched_rotations(tmp_path, kind):
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    scaling = {"rope_type": kind, "factor": 8.0, **(bands if kind == "llama3" else {})}
    folder, tokens = write_model(tmp_path / "model", rope_scaling=scaling), list(range(100))
    np.testing.assert_allclose(
        our_logits(read_model(str(folder))[0], tokens), their_logits(folder)(tokens), atol=1e-3
    )
