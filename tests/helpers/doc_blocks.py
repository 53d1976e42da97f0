"""The manual's code blocks, and what each page takes for granted."""

import re
import textwrap

from helpers.paths import ROOT
from helpers.processes import run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

DATASET = """
    import numpy as np, onecopy, torch

    class CocoDetection(torch.utils.data.Dataset):
        def __init__(self, root, annotations):
            self.rows = [{"id": number} for number in range(50_000)]

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            return self.rows[index]

    root, annotations = "images", "instances.json"
    dataset = CocoDetection(root, annotations)
    np.save("features.npy", np.ones((9, 3), "f2"))
"""
TREE = """
    class Node:
        def __init__(self, parent, depth):
            self.parent, self.children = parent, [Node(self, depth - 1) for _ in range(3 if depth else 0)]

    tree = Node(None, 4)
"""
GIVEN = {
    "README": DATASET,
    "ranks": DATASET,
    "doctor": DATASET,
    "api": DATASET,
    "sharing": DATASET + TREE,
    "libraries": """
        import onecopy

        class Index: ...
    """,
    "loading": """
        import gzip, pathlib, numpy as np, onecopy, torch

        pathlib.Path("train.jsonl.gz").write_bytes(gzip.compress(b"[1]"))
        np.save("part0.npy", [1]), np.save("part1.npy", [2])
        rows = [1]
    """,
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_block(folder, page, code, **options):
    given = textwrap.dedent(GIVEN.get(page.stem, ""))
    (folder / "block.py").write_text(f"{given}\n{code}\nif __name__ == '__main__': print('ran')")
    return run_python("block.py", cwd=folder, **options)
