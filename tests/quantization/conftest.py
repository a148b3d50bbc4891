import pytest

pytest.importorskip("gguf", reason="the oracle for block formats is in the models extra")
