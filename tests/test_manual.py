"""The code of the README and of the manual runs, and prints what its comments say."""

import inspect
import re
from pathlib import Path

import processes
import pytest

import ferrule as fr

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
#: Tests beside those of their subjects run these, and look at their results.
RUN_ELSEWHERE = {"derivatives", "distributed", "engines", "extending", "kernels", "saving"}


def text_of(name):
    return PAGES[name].read_text(encoding="utf-8")


def code_of(name):
    return "\n".join(re.findall(r"```python\n(.*?)```", text_of(name), re.DOTALL))


def words(text):
    return re.findall(r"[^\s\[\]]+|[\[\]]", text)


def run(code, file):
    """A comment after `print` is its output, unless it starts with a small letter."""

    def checked_print(*values):
        printed = " ".join(map(str, values))
        line = code.splitlines()[inspect.currentframe().f_back.f_lineno - 1]
        if promised := re.search(r"\)  # ([^a-z].*)", line):
            assert words(printed) == words(promised[1]), line

    file.write_text(code, encoding="utf-8")
    exec(compile(code, str(file), "exec"), scope := {"print": checked_print})
    return scope


@pytest.mark.parametrize("name", [name for name in PAGES if code_of(name) and name not in RUN_ELSEWHERE])
def test_the_code_of_a_page(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "import torch" in code_of(name):
        pytest.importorskip("torch", reason="the page uses PyTorch")
    try:
        run(code_of(name), tmp_path / "page.py")
    except fr.errors.NoDeviceError as error:
        pytest.skip(f"the page needs a device: {error.message}")


def test_a_wrong_comment_would_be_noticed(tmp_path):
    with pytest.raises(AssertionError):
        run("print(1 + 1)  # 3", tmp_path / "page.py")


def test_the_engine_of_the_manual_runs_programs():
    script = """
        import types
        from ferrule.dtypes import storage
        from ferrule.engines import devices

        toy = sys.modules["ferrule.engines.toy"] = types.ModuleType("toy")
        exec(sys.argv[1], vars(toy))
        devices.GPU_LANGUAGES["toy"], storage.RULES["toy"] = "ir", storage.RULES["cpu"]

        x = fr.asarray([[3.0, 1.0], [2.0, 5.0]], device="toy")
        y = fr.jit(lambda x: fr.fori_loop(0, 2, lambda i, x: x @ x, x).sum(1))(x)
        try:
            x[fr.asarray([7], device="toy")].tolist()
        except IndexError as error:
            report([y.device, y.tolist(), error.index])
    """
    assert processes.run(script, code_of("engines")) == ["toy", [249 + 304, 608 + 857], 7]


def test_the_readme_links_every_page():
    assert set(re.findall(r"\(docs/([\w-]+)\.md", text_of("README"))) == PAGES.keys() - {"README"}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`[^`]*`", "", text_of(name), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
