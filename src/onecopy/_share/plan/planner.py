"""Walks the holders around the data, and chooses what moves. docs/sharing.md states these rules."""

import types
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple
from weakref import getweakrefcount

import numpy as np

from onecopy._format.pytypes import mutability
from onecopy._format.wire.ndarray import extent
from onecopy._format.wire.parts import traits_of
from onecopy._format.wire.tags import MAX_DEPTH
from onecopy._format.write.store_writer import can_be_lazy
from onecopy._format.write.weigher import Weigher
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import is_array_type, is_tensor_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.plan.heuristics import (
    UNSTORABLE,
    base_bytes,
    is_cache,
    is_dataset,
    is_deep_in_containers,
    is_keyed_by,
    is_like_a_dataset,
    leads_to_unstorable,
    values_of,
)
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.members import ATOMS, Member, Visit, can_open, members
from onecopy._share.plan.reference_graph import ReferenceGraph
from onecopy._share.storage_rules import SharingRules, is_by_reference_type
from onecopy._thresholds import FEW, MANY, NOTABLE, WORTH_MOVING, WORTH_MOVING_TOGETHER
from onecopy._util.optional import derives_from

_BYTES_PER_OBJECT = 200  # roughly, with its table of members and its small values
_PLAIN = ATOMS | {list, tuple, dict}


def _is_long_text(atom: object) -> bool:
    return isinstance(atom, (str, bytes)) and len(atom) >= NOTABLE


class Plan(NamedTuple):
    """What share() would do to an object. Making one changes nothing."""

    moves: list[Visit]  # the values that go to shared memory, in the order in which they are written
    left: list[Visit]  # the values that cannot move, whatever their size
    scattered: list[tuple[int, Visit]]  # sizes of the root's members that are many small, private objects
    holders: list[Visit]  # the instances that stay, and have their attributes swapped
    visits: dict[int, Visit]  # every value that was judged, by id, in the order of the walk
    kept: dict[int, Any]  # by id: what keep= names, and caches
    given: set[int]  # the ids of containers passed to share() itself, which are copied and not edited
    node_classes: set[type]
    graph: ReferenceGraph

    def own_references(self) -> Counter[int]:
        """How many references the plan itself has to each object, by id."""
        return Counter([*self.visits, *self.kept, *self.graph.own_references()])


def make_plan(
    root: Any,
    keep: Keep,
    rules: SharingRules,
    *,
    exact: bool = False,
    refused: dict[int, Any] | None = None,
    node_classes: Iterable[type] = (),
    opens_small_dicts: bool = False,
    should_skip: Callable[[Any], bool] = lambda value: False,
) -> Plan:
    """Decide what moves, starting from `root`.

    `refused` has the values that are known to have to stay, by id, and `node_classes` those known so far.
    With `opens_small_dicts`, each value of a small dict that was passed in gets a verdict of its own. Values
    for which `should_skip` is true are visited, but neither judged nor taken apart.
    """
    planner = partial(_Planner, keep, rules, exact, opens_small_dicts, should_skip)
    plan = planner(refused or {}, set(node_classes)).walk(root)
    keep.check_all_matched()
    # Walk again with what the first walk learnt. That one may have entered a kept object by another name, or
    # a small node before it met a large one.
    if plan.kept or plan.node_classes:
        plan = planner(plan.kept, plan.node_classes).walk(root)
    named = [value for key, value in plan.kept.items() if key not in (refused or ())]
    return plan._replace(moves=_apart_from(named, plan.moves))


def _apart_from(kept: list[Any], moves: list[Visit]) -> list[Visit]:
    """The moves but those of arrays that overlap a kept array, whose writes must still show in them."""
    spans = [extent(dense.array) for dense in map(as_dense, kept) if dense is not None]

    def overlaps(visit: Visit) -> bool:
        dense = as_dense(visit.value)
        if dense is None:
            return False
        start, _, end = extent(dense.array)
        return any(start < high and low < end for low, _, high in spans)

    return [visit for visit in moves if not overlaps(visit)] if spans else moves


class _Planner:
    """The state of one breadth-first walk. Its lists and dicts become the fields of a `Plan`."""

    def __init__(
        self,
        keep: Keep,
        rules: SharingRules,
        exact: bool,
        opens_small_dicts: bool,
        should_skip: Callable[[Any], bool],
        kept: dict[int, Any],
        node_classes: set[type],
    ) -> None:
        self.moves: list[Visit] = []
        self.graph = ReferenceGraph(rules.take_apart)
        self.kept = dict(kept)
        self.given: set[int] = set()
        self.nodes: list[Visit] = []
        self.holders: list[Visit] = []
        self.left: list[Visit] = []
        self._opens_small_dicts, self._should_skip = opens_small_dicts, should_skip
        self._data_owners: set[int] = set()  # owners whose containers are never caches or namespaces
        # The rough size of the objects opened under each of the root's members, by that member's id.
        self._opened_bytes: defaultdict[int, int] = defaultdict(int)
        self._keep, self._exact = keep, exact
        self._can_be_lazy = partial(can_be_lazy, exact=exact)
        self._rules = rules
        self._weigher = Weigher(rules)
        for cls in node_classes:
            self._weigher.add_node_class(cls)
        self.node_classes = self._weigher.node_classes
        self._visits: dict[int, Visit] = {}
        self._pending: deque[Visit] = deque()
        self._deferred: defaultdict[tuple[type, Any], list[tuple[Visit, int]]] = defaultdict(list)

    def walk(self, root: Any) -> Plan:
        self._visits[id(root)] = start = Visit(root)
        if id(root) not in self.kept:
            self._judge_data(start)
        while self._pending or self._deferred:
            while self._pending:
                self._judge(self._pending.popleft())
            self._judge_deferred()
        return Plan(
            # Nodes go first, so that a list of some of them finds them to be nodes.
            moves=self.nodes + self.moves,
            left=self.left,
            scattered=[
                (size, self._visits[key]) for key, size in self._opened_bytes.items() if size >= 2 * NOTABLE
            ],
            holders=self.holders,
            visits=self._visits,
            kept=self.kept,
            given=self.given,
            node_classes=self.node_classes,
            graph=self.graph,
        )

    def _judge_data(self, visit: Visit) -> None:
        """Judge a value that is known to be data, such as the root or an item of a root tuple."""
        value, is_root = visit.value, visit.parent is None
        if self._opens_small_dicts and type(value) is dict and len(value) <= FEW:
            self._data_owners.add(id(value))
            self._open(visit)
        elif is_array_type(type(value)) and not self._can_be_lazy(value):
            if not is_root:
                self._judge_array(visit)
            elif not self._rules.is_shared(value):
                if as_dense(value) is None or (self._exact and getattr(value, "requires_grad", False)):
                    self.left.append(visit)
                else:
                    self.moves.append(visit)
        elif not self._can_be_lazy(value) and not issubclass(type(value), tuple):
            self._judge(visit)
        elif not self._can_be_lazy(value) or self._contains_datasets(value):
            self.given.add(id(value))
            self._data_owners.add(id(value))
            self._open(visit)
        elif is_root or len(value) >= MANY or self._weigher.weight(value) >= WORTH_MOVING:
            self.moves.append(visit)
            self._keep_inside(visit)

    def _keep_inside(self, visit: Visit) -> None:
        """Find the kept keys and the caches among the named parts of a dict that moves."""
        pending, seen = [visit], set()
        while pending:
            visit = pending.pop()
            value = visit.value
            if not issubclass(type(value), dict) or id(value) in seen or len(value) >= MANY:
                continue
            seen.add(id(value))
            for member, item in members(value):
                if self._is_kept(inner := Visit(item, member, visit)) or len(value) > FEW:
                    continue
                if type(item) is list and len(item) >= MANY and is_cache(item, Counter(map(type, item))):
                    self.kept[id(item)] = item
                elif len(seen) + len(pending) < FEW:
                    pending.append(inner)

    @staticmethod
    def _contains_datasets(container: Any) -> bool:
        return any(map(is_dataset, set(map(type, islice(values_of(container), MANY)))))

    def _is_kept(self, visit: Visit) -> bool:
        """Whether the value must stay private. If keep= names it, it is added to `kept` first."""
        if (
            self._keep
            and visit.member is not None
            and isinstance(visit.member.name, str)
            and self._keep.matches(visit.names())
            and (type(visit.value) not in ATOMS or _is_long_text(visit.value))
        ):
            self.kept[id(visit.value)] = visit.value
        return id(visit.value) in self.kept

    def _open(self, visit: Visit) -> None:
        """Queue the members of a value that stays in place, to be judged one by one."""
        owner = visit.value
        top = None
        if visit.parent is not None:
            top = visit.top or visit
            self._opened_bytes[id(top.value)] += _BYTES_PER_OBJECT
        if self._keep:
            self._keep.note_class(type(owner))
        if self._exact and (drop_caches := adapter_for(type(owner)).drop_caches):
            drop_caches(owner)
        written_attributes = adapter_for(type(owner)).written_attributes
        written = () if written_attributes is None else written_attributes(owner)
        for member, value in self.graph.members(owner):
            is_small_atom = type(value) in ATOMS and not _is_long_text(value)
            if is_small_atom and not self._keep:
                continue
            inner = Visit(value, member, visit, top, visit.depth + 1)
            if member.is_attribute and member.name in written:
                self.kept[id(value)] = value
            if not self._is_kept(inner) and not is_small_atom:
                self.graph.add(owner, member, value)
                self._enqueue(inner)

    def _enqueue(self, visit: Visit) -> None:
        if id(visit.value) not in self._visits and id(visit.value) not in self.kept:
            self._visits[id(visit.value)] = visit
            self._pending.append(visit)

    def _judge(self, visit: Visit) -> None:
        """Decide whether a value moves, is left private, or is opened."""
        value, cls = visit.value, type(visit.value)
        if self._should_skip(value):
            return
        is_data = visit.parent is not None and id(visit.parent.value) in self._data_owners
        if visit.depth > MAX_DEPTH:
            self.left.append(visit)
        elif self.node_classes and is_keyed_by(value, self.node_classes.__contains__):
            self.graph.take_apart_keys(value)
            self._open(visit)
        elif cls is list and self._must_be_a_real_list(visit):
            self.left.append(visit)
        elif is_data and (self._can_be_lazy(value) or issubclass(cls, tuple)):
            self._judge_data(visit)
        elif self._can_be_lazy(value):
            self._judge_container(visit)
        elif self.graph.take_apart(value):
            self._data_owners.add(id(value))
            self._open(visit)
        elif is_array_type(cls):
            self._judge_array(visit)
        elif cls is types.MethodType:
            self._enqueue(Visit(value.__self__, Member("__self__", True), visit))
        elif is_by_reference_type(cls):
            pass
        elif not can_open(cls) or self._is_closed(visit) or adapter_for(cls).is_never_opened:
            self.left.append(visit)
        elif self._can_be_a_node(value) and self._weigher.is_graph(value, visit.parent is None):
            self.nodes.append(visit)
        else:
            if not issubclass(cls, (list, tuple, dict)):
                self.holders.append(visit)
                self._weigher.set_aside(value)
            if adapter_for(cls).has_no_caches:
                self._data_owners.add(id(value))
            self._open(visit)

    def _can_be_a_node(self, value: Any) -> bool:
        return not self._exact or (traits_of(value).storage != mutability.LIVE and not getweakrefcount(value))

    @staticmethod
    def _must_be_a_real_list(visit: Visit) -> bool:
        """Whether a holder's library needs it to stay a `list`. The outermost adapter that answers wins."""
        if len(visit.value) <= FEW:
            return False
        needed, ancestor = False, visit.parent
        while ancestor is not None:
            if (answer := adapter_for(type(ancestor.value)).needs_real_lists) is not None:
                needed = answer
            ancestor = ancestor.parent
        return needed

    @staticmethod
    def _is_closed(visit: Visit) -> bool:
        """Whether a value is left whole: a long subclass of a container, or a model.

        A model's tensors must stay the ones that its optimizer has.
        """
        cls = type(visit.value)
        if issubclass(cls, (list, tuple, dict)):
            return len(visit.value) >= MANY
        return visit.parent is not None and derives_from(cls, "torch.nn", "Module") and not is_dataset(cls)

    def _judge_array(self, visit: Visit) -> None:
        value = visit.value
        if self._rules.is_shared(value):
            return
        dense = as_dense(value)
        if dense is None or (is_tensor_type(type(value)) and value.requires_grad):
            self.left.append(visit)
        elif max(dense.array.nbytes, base_bytes(value)) >= WORTH_MOVING:
            self.moves.append(visit)
        elif dense.array.size > FEW:
            self._defer(visit, dense.array.nbytes)

    def _judge_container(self, visit: Visit) -> None:
        value = visit.value
        is_array = isinstance(value, np.ndarray)
        count = value.size if is_array else len(value)
        kinds = Counter(map(type, values_of(value)))
        may_be_sparse_data = 0 < kinds[type(None)] < count
        if is_cache(value, kinds) and not (self._exact and may_be_sparse_data):
            if may_be_sparse_data:
                self.left.append(visit)
            return
        is_nested = is_deep_in_containers(visit)
        if not is_array and self._holds_parts(value, count, kinds, is_nested):
            self._open(visit)
        elif count >= MANY or (weight := self._weigher.weight(value)) >= WORTH_MOVING:
            self.moves.append(visit)
            self._keep_inside(visit)
        elif count > FEW or (is_nested and count):
            self._defer(visit, weight)
        else:
            self._open(visit)

    def _holds_parts(self, container: Any, count: int, kinds: Counter[type], is_nested: bool) -> bool:
        """Whether the items are parts of the holder rather than records."""
        if any(map(is_dataset, kinds)) or (count < MANY and any(map(is_like_a_dataset, kinds))):
            return True
        if count <= FEW:
            is_namespace = isinstance(container, dict) and not is_nested
            has_helpers = any(cls not in _PLAIN and not adapter_for(cls).size for cls in kinds)
            return is_namespace or has_helpers or leads_to_unstorable(container)
        unstorable = sum(number for cls, number in kinds.items() if issubclass(cls, UNSTORABLE))
        tolerated = 0 if count < MANY else count // 2
        if unstorable > tolerated:
            return True
        if not any(map(self._rules.adapts, kinds)):
            return False
        step = count // 64 | 1  # never 0, and odd so that two alternating kinds are both sampled
        sample = list(islice(values_of(container), 0, None, step))
        return 2 * sum(map(self._must_not_be_copied, sample)) > len(sample)

    def _must_not_be_copied(self, item: Any) -> bool:
        # A view of a memmap or of onecopy's memory is stored as an offset, and so is not copied.
        is_view = isinstance(item, np.ndarray) and self._rules.is_view_by_position(item)
        is_trained = is_tensor_type(type(item)) and item.requires_grad
        return is_trained or (not is_view and self._rules.is_shared(item))

    def _defer(self, visit: Visit, weight: int) -> None:
        """Put off a value that is too light to move alone, grouped by its owner's class and its attribute."""
        assert visit.parent is not None
        assert visit.member is not None
        name = visit.member.name if visit.member.is_attribute else None
        self._deferred[type(visit.parent.value), name].append((visit, weight))

    def _judge_deferred(self) -> None:
        """Move the groups that are heavy in total, as in a ConcatDataset of a thousand small datasets."""
        groups, self._deferred = self._deferred, defaultdict(list)
        for group in groups.values():
            visits = [visit for visit, _ in group]
            if sum(weight for _, weight in group) >= WORTH_MOVING_TOGETHER:
                self.moves += visits
            else:
                for visit in visits:
                    if not is_array_type(type(visit.value)):
                        self._open(visit)
