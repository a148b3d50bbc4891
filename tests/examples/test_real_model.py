"""The published model on real text, against transformers with its own tokenizer."""

import os

import numpy as np
import pytest
from embed import DEFAULT_MODEL, main, read_lines
from encoder import SENTENCES
from pretrained import find_model


@pytest.mark.skipif(
    os.environ.get("FERRULE_TEST_MODELS") != "1",
    reason="downloads a model and needs the bench extra: set FERRULE_TEST_MODELS=1",
)
def test_it_agrees_with_transformers_and_compiles_once(tmp_path, capsys):
    import torch
    from transformers import AutoModel, AutoTokenizer

    sentences = read_lines(SENTENCES)
    assert len(set(sentences)) > 200
    sentences += ["", " ".join(sentences)]  # the shortest input, and one that is truncated
    (tmp_path / "in.txt").write_text("\n".join(sentences), encoding="utf-8")
    main([str(tmp_path / "in.txt"), "--out", str(tmp_path / "out.npy")])
    assert "compilations: 1\n" in capsys.readouterr().out

    torch.set_num_threads(1)  # its threads spin, and crawl when other tests share the cores
    folder = find_model(DEFAULT_MODEL)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    with torch.inference_mode():
        inputs = (tokenizer(text, truncation=True, return_tensors="pt") for text in sentences)
        pooled = torch.cat([model(**tokens).last_hidden_state.mean(1) for tokens in inputs])
    want = torch.nn.functional.normalize(pooled).numpy()
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), want, rtol=0, atol=1e-4, strict=True)
