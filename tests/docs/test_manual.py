"""Runs the manual's code blocks and the public docstrings, and follows the manual's links."""

import doctest
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onecopy
from helpers.doc_blocks import PAGES, blocks, run_block
from helpers.paths import ROOT

PUBLIC = sorted({*onecopy.__all__, *onecopy._ON_DEMAND})


def each_block(language):
    found = [(page, number, code) for page in PAGES for number, code in enumerate(blocks(page, language))]
    return [pytest.param(page, code, id=f"{page.stem}-{number}") for page, number, code in found]


@pytest.mark.parametrize(("page", "code"), each_block("python"))
def test_python(tmp_path, page, code):
    assert run_block(tmp_path, page, code).endswith("ran\n")


@pytest.mark.parametrize(("page", "code"), each_block("sh"))
def test_shell(tmp_path, page, code):
    """Installing has a make target of its own, so such lines are only checked for their names."""
    (tmp_path / "train.py").write_text("import time; time.sleep(0.3)")
    (tmp_path / "train.jsonl").write_text(json.dumps({"id": 1}))
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for line in code.splitlines():
        if found := re.match(r"make ([\w-]+)", line):
            assert f"\n{found[1]}:" in (ROOT / "Makefile").read_text()
        elif found := re.match(r'pip install "?\.(?:\[(\w+)\])?', line):
            assert f"\n{found[1] or 'dependencies'} = [" in (ROOT / "pyproject.toml").read_text()
        else:
            subprocess.run(line, shell=True, check=True, cwd=tmp_path, env=os.environ | path)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_works(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    public = onecopy.pyg.DataLoader if name == "pyg" else getattr(onecopy, name)
    names = {"np": np, "os": os, **{each: getattr(onecopy, each) for each in onecopy.__all__}}
    names |= {public.__name__: public} | ({"torch": sys.modules["torch"]} if "torch" in sys.modules else {})
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, 0)
    )
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in (ROOT / "README.md").read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text() if anchor else "", re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in anchors


def test_the_architecture_page_names_each_module_and_no_other():
    package, named, folder = ROOT / "src" / "onecopy", set(), None
    for line in (ROOT / "docs" / "architecture.md").read_text().splitlines():
        if heading := re.match(r"\| (?:In `(\w+/)`|File at the top) \|", line):
            folder = heading[1] or ""
        elif not line.startswith("|"):
            folder = None
        elif folder is not None:
            named |= {folder + name for name in re.findall("`(.*?)`", line.split("|")[1])}
    sources = (path for path in package.rglob("*") if path.suffix in (".py", ".pyx", ".pxd"))
    modules = {str(path.relative_to(package).with_suffix("")) for path in sources}
    assert named == {module for module in modules if not module.endswith("/__init__")}
