import json
import textwrap

import pytest

from ferrule.cli import main


class Project:
    """A folder of source files, and the command run in it."""

    def __init__(self, root, capsys):
        self.root, self.capsys = root, capsys

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return name

    def run(self, *words):
        self.status = main([str(word) for word in words])
        self.out, self.err = self.capsys.readouterr()
        return self.out

    def report(self, *words):
        return json.loads(self.run("check", *words, "--format", "json"))

    def findings(self, *words):
        return [
            (found["severity"], found["rule"], found["line"]) for found in self.report(*words)["findings"]
        ]

    def tensors(self, path, function, *words):
        [found] = json.loads(self.run("contracts", path, "--function", function, *words))["functions"]
        return {tensor["name"]: tensor for tensor in found["tensors"]}

    def shapes(self, *words):
        return {
            name: None
            if t["shape"]["rank"] is None
            else " ".join(d["expr"] for d in t["shape"]["dimensions"])
            for name, t in self.tensors(*words).items()
        }


@pytest.fixture
def project(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, capsys)
