"""Runs the Python blocks of each page in order, and the examples in docstrings."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import jaxsurr

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("jaxsurr/**/*.py"))
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
@pytest.mark.filterwarnings("error::jaxsurr.ConvergenceWarning")
@pytest.mark.slow
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
@pytest.mark.slow
def test_docstring_examples(module_name):
    module = importlib.import_module(module_name)
    assert "doctest: +SKIP" not in inspect.getsource(module)
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_api_page_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in jaxsurr.__all__ if f"`{name}" not in text] == []


def test_link_targets_exist():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
