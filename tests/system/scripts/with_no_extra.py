"""Uses all that needs no extra, and prints the errors of the rest."""

import multiprocessing
import pydoc
import sys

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
