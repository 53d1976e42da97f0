"""Runs the scripts in examples/."""

import json

from helpers.paths import ROOT
from helpers.processes import run_script
from helpers.sample_data import coco_annotations

EXAMPLES = ROOT / "examples"


def test_tree(tmp_path):
    assert run_script(tmp_path, (EXAMPLES / "tree.py").read_text()).splitlines()[-1] == "all/c/h/h/h/h/h True"


def test_coco(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(coco_annotations(300)))
    output = run_script(tmp_path, (EXAMPLES / "coco.py").read_text(), tmp_path / "a.json")
    assert "300 images" in output
    assert "SharedDict" in output


def test_surface_code(tmp_path):
    lines = run_script(tmp_path, (EXAMPLES / "surface_code.py").read_text()).splitlines()
    guessing, *_, trained = (float(line.split()[-1].rstrip("%")) for line in lines)
    assert 100 - trained < (100 - guessing) / 2


def test_shape_buffer(tmp_path):
    output = run_script(tmp_path, (EXAMPLES / "shape_buffer.py").read_text())
    assert "radius: 0.0000" in output
    assert "192 refills served 640" in output
