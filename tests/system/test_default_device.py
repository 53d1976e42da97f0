"""What onecopy makes lies on the CPU and has the right values, whatever torch's default device is."""

import numpy as np
import pytest

import onecopy
from helpers.compare import assert_same
from helpers.holding_processes import attached
from helpers.processes import sent
from helpers.record_classes import Holder

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|quantize|TypedStorage)")


def kinds_of_tensor():
    values = torch.arange(40_000.0)
    return {
        "plain": values,
        "carried": values.bfloat16(),
        "parameter": torch.nn.Parameter(values + 1),
        "empty": torch.empty(0, 3),
        "scalar": torch.tensor(2),
        "coo": torch.eye(3).to_sparse(),
        "csr": torch.eye(3).to_sparse_csr(),
        "quantized": torch.quantize_per_tensor(values[:9], 1.0, 0, torch.qint8),
    }


def assert_on_cpu_and_equal(got, expected):
    assert {name: tensor.device.type for name, tensor in got.items()} == dict.fromkeys(expected, "cpu")
    for name, tensor in got.items():
        dense = (
            each.dequantize() if each.is_quantized else each.to_dense() for each in (tensor, expected[name])
        )
        assert_same(*dense, name)


def test_writable_tensors():
    value = torch.arange(3)
    with torch.device("meta"):
        made = onecopy.zeros(3, torch.bfloat16), onecopy.full(3, 2, torch.int8), onecopy.full(3, value)
    assert [tensor.tolist() for tensor in made] == [[0, 0, 0], [2, 2, 2], [0, 1, 2]]


def through_a_ring(tensors):
    ring = onecopy.Ring(1)
    ring.append(tensors)
    return ring[0]


@pytest.mark.parametrize(
    "passage",
    [
        lambda tensors: vars(onecopy.share(Holder(**tensors))),
        lambda tensors: onecopy.share([tensors])[0],
        lambda tensors: sent(onecopy.share([tensors]))[1][0],
        lambda tensors: onecopy.unshare(onecopy.share([tensors]))[0],
        lambda tensors: vars(attached(lambda: onecopy.once(Holder, **tensors))),
        lambda tensors: onecopy.cached([tensors], 1 << 20)[0],
        through_a_ring,
    ],
    ids=["holder", "record", "sent", "unshare", "once", "cached", "ring"],
)
@pytest.mark.guards("Probe.SPARSE_REBUILDER")
def test_tensors_that_pass_through(passage):
    expected = kinds_of_tensor()
    with torch.device("meta"):
        got = passage(expected)
    assert_on_cpu_and_equal(got, expected)


@pytest.mark.parametrize("dtype", [None, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("extension", ["npz", "pt", "safetensors", "onecopy"])
def test_load(tmp_path, extension, dtype):
    from safetensors.torch import save_file

    tensors, path = {"x": torch.arange(200.0), "none": torch.empty(0)}, tmp_path / f"data.{extension}"
    writers = {"pt": torch.save, "safetensors": save_file, "onecopy": onecopy.save}
    writers.get(extension, lambda tensors, path: np.savez(path, **tensors))(tensors, path)
    dtype = dtype or (torch.float32 if extension == "npz" else None)
    with torch.device("meta"):
        got = dict(onecopy.load(path, dtype=dtype))
    assert_on_cpu_and_equal(got, {name: tensor.to(dtype) for name, tensor in tensors.items()})


def test_batches():
    expected = kinds_of_tensor()
    del expected["coo"], expected["csr"], expected["quantized"]  # torch sends these itself
    loader = onecopy.DataLoader(
        [expected], None, num_workers=1, worker_init_fn=lambda _: torch.set_default_device("meta")
    )
    batches = iter(loader)  # torch's own iterator cannot start on that device
    with torch.device("meta"):
        (got,) = batches
    assert_on_cpu_and_equal(got, expected)


def test_batches_of_graphs():
    graphs = onecopy.share([{"x": np.ones((3, 2)), "edge_index": np.array([[0], [2]]), "y": 1.5}] * 4)
    loader = onecopy.pyg.DataLoader(graphs, 2)
    with torch.device("meta"):
        batch = loader.dataset.__getitems__([0, 1])
    assert (batch.y.tolist(), batch.edge_index.tolist()) == ([1.5, 1.5], [[0, 3], [2, 5]])
