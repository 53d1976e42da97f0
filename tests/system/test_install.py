"""Installs onecopy in each way that a user can, and uses it outside the checkout."""

import subprocess
from pathlib import Path

import pytest

from helpers.doc_blocks import blocks, run_block
from helpers.paths import ROOT
from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]


def new_python(folder):
    run_python("-m", "venv", folder)
    return (folder / "bin/python",)


def pip(python, *arguments):
    run_python("-m", "pip", *arguments, launcher=python, timeout=1500)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    """The last commit. The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("forms")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
    run_python("-m", "build", "--outdir", folder, folder / "clone", timeout=1500)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+file://{ROOT}"}


@pytest.fixture(scope="module")
def python_with_torch(forms, tmp_path_factory):
    python = new_python(tmp_path_factory.mktemp("with-torch"))
    pip(
        python,
        "install",
        f"{forms['wheel']}[demo]",
        f"torch=={pytest.importorskip('torch').__version__.split('+')[0]}",
    )
    return python


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_the_readme_and_the_demo(forms, python_with_torch, tmp_path, form):
    pip(python_with_torch, "uninstall", "--yes", "onecopy")
    pip(python_with_torch, "install", forms[form])
    example = (
        blocks(ROOT / "README.md", "python")[0] + "assert sum(1 for _ in loader) and features.sum() == 27"
    )
    assert run_block(tmp_path, ROOT / "README.md", example, launcher=python_with_torch) == "ran\n"
    command = (python_with_torch[0].with_name("onecopy"),)
    output = run_python("demo", "--workers=2", "--epochs=1", launcher=command, cwd=tmp_path)
    assert "234,908 records" in output
    assert "checksum of all batches" in output


def test_with_no_extra(forms, tmp_path):
    pip(python := new_python(tmp_path / "bare"), "install", forms["wheel"])
    hooked = "import sys; print('_onecopy_startup' in sys.modules, 'fallback' in str(sys.path))"
    run = python[0].with_name("onecopy"), "run", "--", "env", "-u", "PYTHONPATH", python[0]
    assert run_python("-c", hooked, launcher=run) == "True False\n"
    output = run_python(SCRIPTS / "with_no_extra.py", tmp_path, launcher=python)
    extras = [line.split('".[')[1].split("]")[0] for line in output.splitlines() if "pip install" in line]
    assert extras == [
        "torch",
        "torch",
        "torch",
        "pyg",
        "doctor",
        "doctor",
        "torch",
        "demo",
        "doctor",
        "doctor",
    ]
