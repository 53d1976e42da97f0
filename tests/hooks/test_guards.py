"""Guards for the patches and probes that no test of a feature pins.

Most have a slower way to fall back on, so without these a change in the other library would go unseen.
"""

import multiprocessing.queues
import multiprocessing.synchronize
from pathlib import Path

import pytest

import onecopy
from helpers.memory import lies_in_a_segment
from helpers.optional import optional
from helpers.processes import run_python

torch = optional("torch")
SCRIPTS = Path(__file__).with_name("scripts")


def in_a_worker(collate, dataset=range(2)):
    """What `collate` returns for the one batch of a forked worker."""
    options = {"num_workers": 1, "collate_fn": collate, "multiprocessing_context": "fork"}
    (batch,) = onecopy.DataLoader(dataset, len(dataset), **options)
    return batch


def collate_tensors():
    return torch.utils.data.default_collate([torch.ones(1 << 20)] * 2)


def collate_graphs():
    from torch_geometric.data import Batch, Data

    return Batch.from_data_list([Data(x=torch.ones(1 << 20, 1))] * 2).x


@pytest.mark.guards("Patch.TORCH_NEW_SHARED")
@pytest.mark.guards("Patch.COLLATE_FUNCTIONS")
@pytest.mark.parametrize("collate", [collate_tensors, collate_graphs])
def test_collation_writes_straight_into_a_slab_that_is_not_zeroed(collate):
    def observe(_):
        zeroed, zero = [0], torch.Tensor.zero_
        torch.Tensor.zero_ = lambda tensor: zeroed.append(tensor.nbytes) or zero(tensor)
        made = collate()
        return lies_in_a_segment(made), made.sum().item(), max(zeroed) < made.nbytes

    collate()  # so that its library is imported before the fork
    assert in_a_worker(observe) == (True, 2 << 20, True)


@pytest.mark.guards("Probe.LOADER_QUEUES")
def test_only_a_loader_gets_the_contexts_own_queues():
    context = onecopy.context("fork")
    assert type(context.Queue()) is multiprocessing.queues.Queue
    assert type(context.Event()) is multiprocessing.synchronize.Event
    batches = iter(torch.utils.data.DataLoader(range(2), num_workers=1, multiprocessing_context=context))
    assert type(batches._worker_result_queue).__module__ == "onecopy._loader.batch_queue"
    assert type(batches._workers_done_event).__module__ == "onecopy._loader.batch_queue"
    assert len(list(batches)) == 2


@pytest.mark.guards("Probe.LASTING_WORKERS")
@pytest.mark.parametrize("library", ["torch", "torchdata"])
def test_upgrading_a_loader_whose_workers_last_warns(library):
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    if library == "torch":
        list(loader := torch.utils.data.DataLoader(range(2), persistent_workers=True, **options))
    else:
        from torchdata.stateful_dataloader import StatefulDataLoader

        (loader := StatefulDataLoader(range(2), **options)).state_dict()
    with pytest.warns(UserWarning, match="workers have started"):
        onecopy.upgrade(loader)


@pytest.mark.guards("Probe.WORKER_NAMES")
def test_torch_names_its_workers_and_a_ranks_threads(tmp_path):
    from onecopy._doctor.measure.roles import LOADER_WORKER

    assert in_a_worker(lambda _: Path("/proc/self/comm").read_text().strip()) == LOADER_WORKER
    if torch.__version__ < (2, 7):
        pytest.skip("this torch does not name gloo's threads")
    assert run_python(SCRIPTS / "rank_threads.py", tmp_path / "store") == "main\nrank\n"


@pytest.mark.guards("Probe.TORCH_GENERATOR_STATE")
def test_a_refill_seeds_torch_with_more_than_its_seed():
    def generate(rng):
        by_seed_alone = torch.Generator().manual_seed(torch.initial_seed())
        return [torch.equal(torch.rand(9), torch.rand(9, generator=by_seed_alone))]

    # The Mersenne Twister's first word is its seed, and torch keeps it as the state's fourth.
    assert torch.Generator().manual_seed(77).get_state().view(torch.int64)[3] == 77
    (ring := onecopy.Ring(1)).refill(generate, 1, workers=0)
    assert list(ring) == [False]


@pytest.mark.guards("Probe.SPAWNED_CHILD")
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_new_worker_does_not_import_the_writer(method):
    assert run_python(SCRIPTS / "new_workers.py", method) == "['onecopy._share.share']\n[]\n"


@pytest.mark.guards("Patch.FORKSERVER_PRELOAD")
def test_the_fork_server_preloads_torch_beside_what_the_program_chose():
    assert run_python(SCRIPTS / "new_workers.py", "preload") == "['colorsys', 'torch']\n"


@pytest.mark.guards("Patch.DESCRIPTOR_LIMIT")
def test_the_soft_limit_rises_when_too_many_descriptors_are_in_transit():
    run_python(SCRIPTS / "descriptors_in_transit.py")
