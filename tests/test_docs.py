"""Every example in the manual and the docstrings runs."""

import doctest
import importlib
import pkgutil
import re
import shlex
import sys
import types
from pathlib import Path

import pytest

import sumwise
from sumwise.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```(python|console)\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), vars(module))
        for command in re.findall(r"^\$ sumwise (.*)", code, re.MULTILINE):
            with pytest.raises(SystemExit) as stop:
                main(shlex.split(command, comments=True))
            assert stop.value.code == 0, command


def test_docstrings():
    modules = pkgutil.walk_packages(sumwise.__path__, "sumwise.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)
