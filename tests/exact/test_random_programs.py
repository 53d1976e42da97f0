"""Random programs give the same values, types and identities with share(exact=True) as without onecopy.

ONECOPY_TEST_PROGRAMS sets how many run. A failure prints its program, which `Twins.run` can replay.
"""

import gc
import multiprocessing
import os
import random
from collections import Counter, deque

import numpy as np
import pytest
from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from twin_comparison import INSTANCES, assert_twins
from twin_programs import VARIABLES, Twins
from twin_statements import Writer
from twin_structures import FEATURES, Item, Node, SlottedNode, build

import onecopy

PROGRAMS = int(os.environ.get("ONECOPY_TEST_PROGRAMS", 100))
# In these no records have a part in common, so fresh copies lose nothing.
UNLINKED = {"ordered", "counts", "numbers", "buckets", "long_tuple", "other_containers", "nested", "columns"}
SEEDS = st.integers(0, 2**32)
# What one line of a program does. These are cheap, so a rule runs several.
SMALL_STEPS = {
    "list": lambda writer: writer.edit(list),
    "dict": lambda writer: writer.edit(dict),
    "instance": lambda writer: writer.edit(INSTANCES),
    "other": lambda writer: writer.edit((tuple, set, bytearray, deque, Counter, random.Random)),
    "array": Writer.edit_array,
    "lookalike": Writer.replace_by_lookalike,
    "search": Writer.search,
    "hold": Writer.hold,
    "drop": Writer.drop,
    "look": Writer.look,
    "read": Writer.read_many,
}
LARGE_STEPS = [Writer.copy, Writer.share, Writer.edit_every_record]

# A part that stays private is as right as one that moves.
pytestmark = pytest.mark.filterwarnings("ignore::onecopy.errors.LeftPrivateWarning")


class Programs(RuleBasedStateMachine):
    """Everything is compared only now and then, since the reads for that could hide a fault."""

    def __init__(self, folder):
        super().__init__()
        self.twins = Twins(folder)
        self.has_failed = False

    def attempt(self, action, *args, **options):
        self.has_failed = True
        action(*args, **options)
        self.has_failed = False

    def step(self, seed, write, *args):
        self.writer.random.seed(seed)
        if "deepcopy" in (line := write(self.writer, *args)):  # it may part the views of a tensor
            self.writer.unsettled.add("tensor")
        self.attempt(self.twins.run, line)

    def small_steps(self, seed, count):
        chooser = random.Random(seed)
        for _ in range(count):
            self.step(chooser.random(), chooser.choice(list(SMALL_STEPS.values())))

    def in_child(self, seed):
        self.small_steps(seed, 8)
        if seed % 2:
            self.step(seed, random.Random(seed).choice(LARGE_STEPS))
        self.small_steps(seed + 1, 8)

    @initialize(
        seed=SEEDS,
        length=st.sampled_from([5, 5, 40, 40, 40, 40, 40, 1030]),
        features=st.lists(st.sampled_from(FEATURES), min_size=1, max_size=5, unique=True),
        lines_before=st.sampled_from([0, 0, 10]),
        with_nan=st.booleans(),
    )
    def start(self, seed, length, features, lines_before, with_nan):
        self.writer = Writer(self.twins.plain, with_nan)
        self.attempt(self.twins.run, f"data = build({seed}, {length}, {features})")
        self.small_steps(seed, lines_before)
        if not lines_before and length >= 40 and UNLINKED.issuperset(features):
            self.attempt(self.twins.run, "data = share(data, exact=False)")  # the mode is switched below
        for name, value in list(vars(self.twins.plain["data"]).items()):
            if length < 40 and isinstance(value, list | dict):  # too small to move with their holder
                self.attempt(self.twins.run, f"data.{name} = share(data.{name}, exact=True)")
        self.attempt(self.twins.run, "data = share(data, exact=True)")

    @rule(seed=SEEDS, kind=st.sampled_from(list(SMALL_STEPS)))
    def one_line(self, seed, kind):
        self.step(seed, SMALL_STEPS[kind])

    @rule(seed=SEEDS, count=st.integers(1, 25))
    def several_lines(self, seed, count):
        self.small_steps(seed, count)

    @rule(seed=SEEDS, write=st.sampled_from(LARGE_STEPS))
    def large_step(self, seed, write):
        self.step(seed, write)
        self.small_steps(seed, 5)

    @rule(seed=SEEDS, function=st.sampled_from(["sent", "sent", "reloaded"]))
    def transfer(self, seed, function):
        self.step(seed, Writer.transfer, function)
        self.small_steps(seed, 5)

    @rule(generation=st.integers(0, 2))
    def collect_garbage(self, generation):
        self.attempt(self.twins.run, f"gc.collect({generation})")

    @rule(seed=SEEDS, action=st.sampled_from(["compare", "compare", "hold all", "fork", "fork", "unshare"]))
    def look_at_everything(self, seed, action):
        if action == "fork":
            self.attempt(self.twins.fork, lambda: self.in_child(seed))
        elif action == "unshare" and (line := self.writer.unshare()):
            self.attempt(self.twins.run, line)
            self.attempt(self.twins.compare, hold=True, may_be_shared=False)
            self.attempt(self.twins.run, "data = share(data, exact=True)")
        else:
            self.attempt(self.twins.compare, hold=action == "hold all")

    def teardown(self):
        try:
            if not self.has_failed:
                self.twins.compare()
                self.twins.compare(hold=True)
        finally:
            note("\n".join(["The program:", *self.twins.lines]))
            self.twins.close()


@pytest.mark.timeout(180 + 3 * PROGRAMS)
def test_random_programs_cannot_tell(tmp_path):
    # Shrinking would take minutes, and a smaller seed does not give a simpler line.
    limits = settings(
        max_examples=PROGRAMS, stateful_step_count=20, phases=[Phase.generate], report_multiple_bugs=False
    )
    run_state_machine_as_test(lambda: Programs(tmp_path), settings=limits)
    # The garbage collector cannot free a cycle through one of the programs' arrays of objects.
    for part in gc.get_referents(*gc.get_objects()):
        if type(part) is np.ndarray and part.dtype == object and part.shape == (2,) and part[0] is None:
            part[1] = None


@pytest.mark.parametrize("length", [40, 1030])
def test_the_structures_really_move(length):
    """The programs would also pass if `share` left everything where it was."""
    features = "indexes ordered counts numbers buckets long_tuple instances nested columns graph"
    features += " sets subclasses episodes"
    data = onecopy.share(build(0, length, features.split()), exact=True)

    lists = data.rows, data.numbers, data.buckets, data.fixed, data.items, data.shards, data.columns["k0"]
    assert {type(value) for value in lists} == {onecopy.SharedList}
    dicts = data.by_id, data.by_group, data.ordered, data.counts, data.weights, data.columns
    assert {type(value) for value in dicts} == {onecopy.SharedDict}
    assert type(data.tree) not in (Node, SlottedNode)
    assert type(data.members) is onecopy.SharedSet
    assert type(data.frames[0]["episode"]) is onecopy.SharedDict
    others = (
        data.stack,
        data.table,
        data.queue,
        onecopy.share(build(0, length, ["namespaces"]), exact=True).namespace,
    )
    assert all(type(value) is not value.__class__ for value in others)
    gc.collect()
    assert sum(type(value) is Item for value in gc.get_objects()) < 5


def _edited(folder, features):
    twins = Twins(folder)
    twins.run(f"data = build(1, 40, {features}); data = share(data, exact=True)")
    writer = Writer(twins.plain, with_nan=True)
    for seed, write in enumerate(list(SMALL_STEPS.values()) * 15):
        writer.random.seed(seed)
        twins.run(write(writer))
    return [[side[name] for name in VARIABLES] for side in (twins.plain, twins.shared)]


def test_a_spawned_child_gets_what_a_program_left(tmp_path):
    features = [feature for feature in FEATURES if feature != "tensors"]  # the child need not import torch
    child = multiprocessing.get_context("spawn").Process(
        target=assert_twins, args=_edited(tmp_path, features)
    )
    child.start()
    child.join()
    assert child.exitcode == 0
