"""The fast path inside other libraries, and in a container with a small /dev/shm."""

from pathlib import Path

import pytest
import torch

import onecopy
from helpers.batch_datasets import Made, on_fast_path
from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")


def test_150_mb_batches_with_64_mb_of_dev_shm(in_namespace):
    launcher = in_namespace("mount -t tmpfs -o size=64m none /dev/shm")
    assert run_python(SCRIPTS / "large_batches.py", launcher=launcher) == "the stock loader fails\n"


def test_pyg():
    from torch_geometric.data import Batch, Data, HeteroData
    from torch_geometric.loader import DataLoader

    def graph(i):
        edges = torch.arange(2 * i).reshape(2, i) % (i + 1)
        return Data(x=torch.full((i + 1, 3), float(i)), edge_index=edges, name=f"g{i}", fast=on_fast_path())

    for number, batch in enumerate(onecopy.upgrade(DataLoader(Made(graph, 12), 4, num_workers=1))):
        expected = Batch.from_data_list([graph(i) for i in range(4 * number, 4 * number + 4)])
        assert type(batch) is type(expected)
        assert batch.name == expected.name
        assert batch.fast.all()
        assert all(torch.equal(batch[key], expected[key]) for key in ("x", "edge_index", "batch", "ptr"))
        assert torch.equal(batch[3].edge_index, expected[3].edge_index)
    mixed = Made(lambda i: HeteroData(paper={"x": torch.ones(i + 1, 2)}), 3)
    assert next(iter(onecopy.upgrade(DataLoader(mixed, 3, num_workers=1))))["paper"].x.sum() == 12


@pytest.mark.filterwarnings("ignore:'set_vital'")
def test_a_stateful_loader_resumes():
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make():
        dataset = Made(lambda i: (torch.full((300_000,), i), on_fast_path()), 20)
        return onecopy.upgrade(StatefulDataLoader(dataset, 2, num_workers=2))

    first, second = make(), make()
    for number, _ in enumerate(first):
        if number == 3:
            second.load_state_dict(first.state_dict())
            break
    rest = [(x[:, 0].tolist(), fast.all()) for x, fast in second]
    assert rest == [([i, i + 1], True) for i in range(8, 20, 2)]


def test_lightning_with_ddp_and_a_combined_loader(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run_python(SCRIPTS / "lightning_combined_loader.py")


def test_accelerate():
    from accelerate import Accelerator

    accelerator, data = Accelerator(cpu=True), Made(on_fast_path, 4)
    prepared = accelerator.prepare(onecopy.DataLoader(data, 2, num_workers=1))
    afterwards = onecopy.upgrade(accelerator.prepare(torch.utils.data.DataLoader(data, 2, num_workers=1)))
    assert [batch.tolist() for batch in (*prepared, *afterwards)] == [[True, True]] * 4


def test_a_tokenizers_output():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BatchEncoding, PreTrainedTokenizerFast

    core = Tokenizer(models.WordLevel({"?": 0, "one": 1, "copy": 2}, "?"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="?")
    (batch,) = onecopy.DataLoader(
        ["one copy", "copy"],
        2,
        num_workers=1,
        collate_fn=lambda texts: tokenizer(texts, padding=True, return_tensors="pt"),
    )
    assert type(batch) is BatchEncoding
    assert batch.input_ids.tolist() == [[1, 2], [2, 0]]
    assert batch.word_ids(1) == [0, None]
