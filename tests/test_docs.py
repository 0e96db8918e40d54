"""The manual's Python examples run unchanged, and its relative links point to existing files."""

import re
from pathlib import Path

import pytest

from nearkin.runtime.errors import MissingExtraError

REPOSITORY_ROOT = Path(__file__).parent.parent
PAGES = [*sorted(REPOSITORY_ROOT.glob("*.md")), *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
PYTHON_EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!https?:|#)([^)#]+)")
OPTIONAL_MODULES = ("dask", "distributed", "torch")


def find_examples(page):
    return PYTHON_EXAMPLE.findall(page.read_text("utf-8"))


@pytest.mark.parametrize("page", list(filter(find_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in find_examples(page):
        try:
            exec(compile(example, str(page), "exec"), namespace)
        except ImportError as error:
            if not isinstance(error, MissingExtraError) and error.name not in OPTIONAL_MODULES:
                raise
            pytest.skip(str(error))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = RELATIVE_LINK.findall(page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
