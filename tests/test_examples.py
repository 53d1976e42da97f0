import json
from pathlib import Path

from support import coco_annotations, run_script

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_tree(tmp_path):
    assert run_script(tmp_path, (EXAMPLES / "tree.py").read_text()).splitlines()[-1] == "all/c/h/h/h/h/h True"


def test_coco(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(coco_annotations(300)))
    output = run_script(tmp_path, (EXAMPLES / "coco.py").read_text(), tmp_path / "a.json")
    assert "300 images" in output and "SharedDict" in output
