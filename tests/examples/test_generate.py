"""examples/generate.py on a tiny model that needs no download."""

import json
import tracemalloc

import generate
import gguf
import numpy as np
import pytest
from llama import PROMPT_CHUNK, Config, Decoder
from tiny_llama import CONFIG, CONTEXT, WEIGHTS, greedy, logits, tokenizer, write_model
from tokenizers import Tokenizer

import ferrule as fr
from ferrule import cli
from ferrule.io import load_llama, tokenizer_json

END = CONFIG["eos_token_id"]
PROMPT = "é the {{ 12 }}"


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture
def model(tmp_path, shared_cache, monkeypatch):
    """The tests share its compiled programs."""
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(shared_cache))
    return write_model(tmp_path / "model")


def run(capsys, model, *more, prompt=PROMPT):
    capsys.readouterr()
    generate.main([prompt, "--model", str(model), "--max-tokens", "12", *more])
    return capsys.readouterr()


def expected(text, weights=WEIGHTS):
    tokens = [*greedy(tokenizer().encode(text).ids, 12, weights), END]
    return tokenizer().decode(tokens[: tokens.index(END)]) + "\n"


def test_two_programs_serve_every_length_and_the_cache_stays_in_place(model):
    decoder = Decoder(generate.read_model(str(model))[0])
    tokens = np.random.default_rng(0).integers(0, 256, PROMPT_CHUNK + 30).tolist()
    want = logits(tokens)
    for length in (0, 1, 7, PROMPT_CHUNK + 9):
        decoder.reset(length + 2000)
        decoder.read(tokens[:length])
        got = [decoder.step(tokens[length])]
        tracemalloc.start()
        place = np.asarray(decoder.cache).ctypes.data
        got += map(decoder.step, tokens[length + 1 : length + 5])
        assert tracemalloc.get_traced_memory()[1] < decoder.cache.nbytes // 8
        tracemalloc.stop()
        assert np.asarray(decoder.cache).ctypes.data == place
        np.testing.assert_allclose(got, want[length : length + 5], atol=5e-4)
    assert [program.stats.programs for program in decoder.programs] == [1, 1]


def test_greedy_text_with_and_without_the_template(model, capsys):
    assert run(capsys, model).out == expected(f"<s>user: {PROMPT} bot:")
    assert run(capsys, model, "--raw").out == expected(PROMPT)


def test_quantizing_on_the_way_in_or_beforehand(model, capsys):
    kind = gguf.GGMLQuantizationType.Q4_0
    rounded = {
        k: gguf.dequantize(gguf.quantize(x, kind), kind) if x.ndim == 2 else x for k, x in WEIGHTS.items()
    }
    want = expected("th", rounded)  # one token, so that one program is enough
    assert want != expected("th")
    assert run(capsys, model, "--raw", "--quantize", "q4_0", prompt="th").out == want
    assert cli.main(["quantize", str(model), str(model / "a.gguf"), "--to", "q4_0"]) == 0
    assert run(capsys, model / "a.gguf", "--raw", prompt="th").out == want


def test_it_stops_at_an_end_token_and_at_the_context(model, capsys):
    tokens = greedy(tokenizer().encode(PROMPT).ids, 4)
    assert "generated: 3; stopped" in run(capsys, model, "--raw", prompt="a" * (CONTEXT - 3)).err
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[3], END]}))
    assert run(capsys, model, "--raw").out == tokenizer().decode(tokens[:3]) + "\n"


def test_a_template_gets_the_tokens_that_the_tokenizer_names(model):
    template = "{% if tools is not none %}Tools: {% endif %}{{ bos_token + messages[0].content + eos_token }}"
    settings = {"chat_template": template, "bos_token": {"content": "<s>"}, "eos_token": "</s>"}
    (model / "tokenizer_config.json").write_text(json.dumps(settings))
    (model / "generation_config.json").write_text(json.dumps({"bos_token_id": 1, "eos_token_id": [END, 7]}))
    metadata = load_llama(model)[1]
    assert generate.encode("a", tokenizer(), metadata, raw=False) == tokenizer().encode("<s>a</s>").ids
    assert generate.special_tokens(metadata, "eos", "eot", "eom") == {"eos": END, "eot": 7}


@pytest.mark.parametrize("dropped", ["lm_head.weight", "model.embed_tokens.weight"])
def test_tied_embeddings_are_found_under_either_name(tmp_path, dropped):
    weights = {name: x for name, x in WEIGHTS.items() if name != dropped}
    arrays = load_llama(write_model(tmp_path / "model", weights, tie_word_embeddings=True))[0]
    kept = weights.get("lm_head.weight", weights.get("model.embed_tokens.weight"))
    np.testing.assert_array_equal(arrays["token_embd.weight"], kept)
    assert "output.weight" not in arrays


def test_a_stretch_of_the_rotations_as_gguf_files_give_it(model):
    metadata = load_llama(model)[1]
    assert Config.of(metadata | {"llama.rope.scale_linear": 4.0}).rope_stretch == 4
    metadata["llama.rope.scaling.factor"] = 2.0
    assert Config.of(metadata).rope_stretch == 2
    assert Config.of(metadata | {"llama.rope.scaling.type": "none"}).rope_stretch == 1


def test_a_character_of_several_tokens_is_printed_whole(capsys):
    generate.stream(iter(tokenizer().encode(" é🙂 x").ids), [1], tokenizer(), set())
    assert capsys.readouterr().out == " é🙂 x\n"


@pytest.mark.parametrize(
    ("temperature", "top_p", "odds"),
    [(1, None, [1, 4, 2, 1]), (0.5, None, [1, 16, 4, 1]), (None, 0.7, [0, 2, 1, 0]), (0, 0.9, [0, 1, 0, 0])],
)
def test_sampling(temperature, top_p, odds):
    choose = generate.sampler(temperature, top_p, seed=0)
    counts = np.bincount([choose(np.log(np.float32([1, 4, 2, 1]))) for _ in range(4000)], minlength=4)
    np.testing.assert_allclose(counts / 4000, np.divide(odds, sum(odds)), rtol=0.2)


def test_a_byte_level_tokenizer_survives_as_gguf_metadata(model):
    metadata = load_llama(model)[1]
    del metadata["tokenizer.huggingface.json"]
    rebuilt, text = Tokenizer.from_str(tokenizer_json(metadata)), "<s>this 12  é</s>"
    assert metadata["tokenizer.ggml.pre"] == "smollm"
    assert rebuilt.encode(text).ids == tokenizer().encode(text).ids
    assert rebuilt.decode(rebuilt.encode(text).ids) == "this 12  é"


def test_llama_3_takes_digits_by_threes_and_whole_words_without_merging():
    tokens = ["<s>", "1", "Ġ", "I", "'", "M", "11", "111", "1111", "'M", "ĠI"]
    own = {
        "model": "gpt2",
        "pre": "llama-bpe",
        "tokens": tokens,
        "merges": ["1 1", "11 11"],
        "bos_token_id": 0,
    }
    rebuilt = Tokenizer.from_str(tokenizer_json({f"tokenizer.ggml.{k}": v for k, v in own.items()}))
    assert rebuilt.encode("11111 I'M").tokens == ["<s>", "111", "11", "ĠI", "'M"]


def test_sentence_pieces_merge_by_score():
    tokens = ["<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a"]
    own = {"model": "llama", "tokens": tokens, "bos_token_id": 0, "token_type": [3, 6, 6, *[1] * 7]}
    own["scores"] = np.float32([0, 0, 0, -9, -9, -9, -9, -2, -1, -3])
    rebuilt = Tokenizer.from_str(tokenizer_json({f"tokenizer.ggml.{k}": v for k, v in own.items()}))
    found = rebuilt.encode("abc abé")
    assert found.tokens == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert rebuilt.decode(found.ids) == "abc abé"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "bert"}, "model_type 'bert'"),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "rope_type 'yarn'"),
        ({"hidden_size": "wide"}, "hidden_size is 'wide'"),
        ({"num_hidden_layers": 3}, "has no blk.2"),
        ({"num_hidden_layers": 1}, "blk.1"),
        ({"weights": {k: x for k, x in WEIGHTS.items() if "lm_head" not in k}}, "no lm_head"),
        ({"weights": WEIGHTS | {"model.layers.0.self_attn.q_norm.weight": np.ones(4)}}, "q_norm"),
        (
            {"weights": WEIGHTS | {"model.layers.0.mlp.up_proj.weight_scale": np.ones((96, 1))}},
            "weight_scale",
        ),
        ({"weights": WEIGHTS | {"model.norm.bias": np.ones(64)}}, "output_norm.bias"),
    ],
)
def test_a_model_that_would_run_wrongly_is_refused(tmp_path, capsys, settings, cause):
    with pytest.raises(SystemExit, match=cause):
        run(capsys, write_model(tmp_path / "model", **settings))


def test_unusable_prompts_and_files(model, capsys):
    for prompt, cause in [("", "has 0 tokens"), ("a" * CONTEXT, "1 to 299"), ("\udcff", "not valid text")]:
        with pytest.raises(SystemExit, match=cause):
            run(capsys, model, "--raw", prompt=prompt)
    fr.save(model / "other.gguf", {}, metadata={"general.architecture": "mamba"})
    for name, cause in [
        ("model.safetensors", "only weights"),
        ("other.gguf", "mamba"),
        ("no.gguf", "can't read"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            run(capsys, model / name)
