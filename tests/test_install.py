"""Installs onecopy in each way that a user can, and uses it outside the checkout."""

import subprocess

import pytest
from manual import ROOT, blocks, run_block
from support import run_python, run_script

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

WITH_NUMPY_ALONE = """
    import multiprocessing, pydoc, sys
    import numpy as np
    import onecopy
    from onecopy._cli.main import main

    def generate(rng):
        return [rng.random(3)]

    if __name__ == "__main__":
        assert onecopy.__file__.startswith(sys.prefix)
        onecopy.save(onecopy.once(dict, rows=[{"id": 7}] * 5000), path := sys.argv[1] + "/rows.onecopy")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(len, [onecopy.load(path)["rows"]]) == 5000
        ring = onecopy.Ring(3)
        ring.refill(generate, 4)
        assert len(onecopy.cached(ring, 1 << 20)[2]) == 3 == onecopy.full(3, 1).sum()
        assert "share" in pydoc.render_doc(onecopy)
        assert main(["info", "--verify", path]) == 0
        for name in "DataLoader", "context", "upgrade", "pyg", "usage", "audit":
            try:
                getattr(onecopy, name)
            except ImportError as error:
                print(error)
        sys.stderr = sys.stdout
        assert main(["pack", path, path + "2", "--dtype", "torch.float32"]) == 1
        assert main(["demo"]) == main(["doctor"]) == main(["watch", "true"]) == 1
"""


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
    assert "234,908 records" in output and "checksum of all batches" in output


def test_with_numpy_alone(forms, tmp_path):
    pip(python := new_python(tmp_path / "bare"), "install", forms["wheel"])
    output = run_script(tmp_path, WITH_NUMPY_ALONE, tmp_path, launcher=python)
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
