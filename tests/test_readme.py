import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_first_example_runs():
    scope = {}
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], scope)
    assert scope["p"].shape == (5000, 100)
    assert abs(scope["p"].sum() - 5000) < 1e-9


def test_it_links_every_page_of_the_manual():
    assert set(re.findall(r"\((docs/[\w-]+\.md)", README)) == {
        f"docs/{page.name}" for page in ROOT.glob("docs/*.md")
    }
