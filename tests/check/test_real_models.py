import os
import runpy
from pathlib import Path

import pytest

CANDLE = os.environ.get("FERRULE_TEST_CANDLE")
needs_candle = pytest.mark.skipif(
    not CANDLE, reason="set FERRULE_TEST_CANDLE to a checkout of huggingface/candle"
)
needs_models = pytest.mark.skipif(
    os.environ.get("FERRULE_TEST_MODELS") != "1", reason="set FERRULE_TEST_MODELS=1 to download models"
)


def report(project, source, model, repository):
    from huggingface_hub import hf_hub_download

    config, weights = (hf_hub_download(repository, name) for name in ("config.json", "model.safetensors"))
    path = Path(CANDLE, "candle-transformers", "src", "models", source)
    return project.report(path, "--model", model, "--config", config, "--checkpoint", weights)


@needs_candle
@needs_models
@pytest.mark.parametrize(
    ("source", "model", "repository", "count"),
    [
        ("bert.rs", "BertModel", "sentence-transformers/all-MiniLM-L6-v2", 101),
        ("distilbert.rs", "DistilBertModel", "distilbert/distilbert-base-uncased", 100),
        ("t5.rs", "T5ForConditionalGeneration", "google-t5/t5-small", 131),
        ("llama.rs", "Llama", "HuggingFaceTB/SmolLM2-135M-Instruct", 272),
    ],
)
def test_candle_models_match_their_checkpoints(project, source, model, repository, count):
    found = report(project, source, model, repository)
    lists = found["checkpoint"]
    assert (len(lists["matched"]), lists["missing"], lists["mismatched"]) == (count, [], [])
    assert (found["coverage"]["unknown_dimensions"], project.status) == (0, 0)


@needs_candle
@needs_models
def test_old_names_of_norm_parameters_are_reported(project):
    found = report(project, "bert.rs", "BertModel", "google-bert/bert-base-uncased")
    assert len(found["checkpoint"]["missing"]) == 2 * (1 + 2 * 12)
    errors = [f["message"] for f in found["findings"] if f["severity"] == "error"]
    assert errors and all("has `beta` and `gamma` where the code wants" in message for message in errors)


@needs_models
@pytest.mark.parametrize("name", ["BertModel", "ResNetModel"])
def test_facts_agree_with_a_real_run(tmp_path, name):
    pytest.importorskip("transformers", reason="its models are the corpus")
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "check_pytorch.py"))
    errors, _, proven, bindings = benchmark["soundness"](name, tmp_path)
    assert errors == []
    assert proven >= 0.6 * bindings > 0
