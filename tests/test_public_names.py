"""A public name is a promise. `public_names.txt` has a paragraph of them for each module, and only grows."""

import importlib
from pathlib import Path

import pytest

PARAGRAPHS = Path(__file__).with_name("public_names.txt").read_text().split("\n\n")
PROMISED = {module: names for module, *names in map(str.split, PARAGRAPHS)}


@pytest.mark.parametrize("name", PROMISED)
def test_no_public_name_has_gone(name):
    module = importlib.import_module(name)
    assert set(PROMISED[name]) - {each for each in module.__all__ if hasattr(module, each)} == set()
