"""Walks the holders around the data, and chooses what moves. docs/sharing.md states these rules."""

import types
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.wire.ndarray import extent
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
from onecopy._share.storage_rules import SharingRules, is_shared_type
from onecopy._thresholds import FEW, MANY, NOTABLE, WORTH_MOVING, WORTH_MOVING_TOGETHER
from onecopy._util.optional import derives_from

_BYTES_PER_OBJECT = 200  # roughly, with its table of members and its small values
_PLAIN = ATOMS | {list, tuple, dict}


def _is_long(atom: object) -> bool:
    return isinstance(atom, (str, bytes)) and len(atom) >= NOTABLE


class Plan(NamedTuple):
    """What share() would do to an object. Making one changes nothing."""

    moves: list[Visit]  # the values that go to shared memory, in the order in which they are written
    left: list[Visit]  # the values that cannot move, whatever their size
    scattered: list[tuple[int, Visit]]  # members that are large only as a whole, each with its rough size
    holders: list[Visit]  # the instances that stay, and have their attributes swapped
    visits: dict[int, Visit]  # every value that was judged, by id, in the order of the walk
    kept: dict[int, Any]  # by id: what keep= names, and caches
    given: set[int]  # the ids of containers passed to share() itself, which are copied and not edited
    node_classes: set[type]
    graph: ReferenceGraph


def make_plan(
    root: Any,
    keep: Keep,
    rules: SharingRules,
    *,
    opens_small_dicts: bool = False,
    is_opaque: Callable[[Any], bool] = lambda value: False,
) -> Plan:
    """Decide what moves, starting from `root`.

    With `opens_small_dicts`, each value of a small dict that was passed in gets a verdict of its own. Values
    for which `is_opaque` is true are visited, but neither judged nor taken apart.
    """
    planner = partial(_Planner, keep, rules, opens_small_dicts, is_opaque)
    plan = planner({}, set()).walk(root)
    keep.check_all_matched()
    # The walk may have entered a kept object by another name, or a small node before it met a large one.
    if plan.kept or plan.node_classes:
        return planner(plan.kept, plan.node_classes).walk(root)
    return plan


class _Planner:
    """The state of one breadth-first walk. Its lists and dicts become the fields of a `Plan`."""

    def __init__(
        self,
        keep: Keep,
        rules: SharingRules,
        opens_small_dicts: bool,
        is_opaque: Callable[[Any], bool],
        kept: dict[int, Any],
        node_classes: set[type],
    ) -> None:
        self.moves: list[Visit] = []
        self.links = ReferenceGraph()
        self.kept = dict(kept)
        self.given: set[int] = set()
        self.nodes: list[Visit] = []
        self.holders: list[Visit] = []
        self.left: list[Visit] = []
        self._opens_small_dicts, self._is_opaque = opens_small_dicts, is_opaque
        self._hold_data: set[int] = set()  # owners whose containers are never caches or namespaces
        self._spread: dict[int, list[Any]] = {}  # the bytes opened under each of the root's members
        self._keep = keep
        self._rules = rules
        self._scale = Weigher(rules)
        for cls in node_classes:
            self._scale.add_node_class(cls)
        self.node_classes = self._scale.node_classes
        self._visits: dict[int, Visit] = {}
        self._pending: deque[Visit] = deque()
        self._light: defaultdict[tuple[type, Any], list[tuple[Visit, int]]] = defaultdict(list)

    def walk(self, root: Any) -> Plan:
        self._visits[id(root)] = start = Visit(root)
        self._enter(start)
        while self._pending or self._light:
            while self._pending:
                self._judge(self._pending.popleft())
            self._judge_light_together()
        self._spare_views_of_kept()
        return Plan(
            moves=self.nodes
            + self.moves,  # nodes first, so that a list of some of them finds them to be nodes
            left=self.left,
            scattered=[(size, top) for top, size in self._spread.values() if size >= 2 * NOTABLE],
            holders=self.holders,
            visits=self._visits,
            kept=self.kept,
            given=self.given,
            node_classes=self.node_classes,
            graph=self.links,
        )

    def _enter(self, route: Visit) -> None:
        """Judge what was passed to share(), or is inside a tuple that was."""
        value, is_root = route.value, route.parent is None
        if self._opens_small_dicts and type(value) is dict and len(value) <= FEW:
            self._hold_data.add(id(value))
            self._open(route)
        elif is_array_type(type(value)) and not can_be_lazy(value):
            if not is_root:
                self._judge_array(route)
            elif not self._rules.is_shared(value):
                (self.left if as_dense(value) is None else self.moves).append(route)
        elif not can_be_lazy(value) and not isinstance(value, tuple):
            self._judge(route)
        elif not can_be_lazy(value) or self._lists_datasets(value):
            self.given.add(id(value))
            self._hold_data.add(id(value))
            self._open(route)
        elif is_root or len(value) >= MANY or self._scale.weight(value) >= WORTH_MOVING:
            self.moves.append(route)
            self._keep_inside(route)

    def _keep_inside(self, route: Visit) -> None:
        """Find the kept keys and the caches among the named parts of a dict that moves."""
        pending, seen = [route], set()
        while pending:
            route = pending.pop()
            value = route.value
            if not isinstance(value, dict) or id(value) in seen or len(value) >= MANY:
                continue
            seen.add(id(value))
            for member, item in members(value):
                if self._is_kept(inner := Visit(item, member, route)) or len(value) > FEW:
                    continue
                if type(item) is list and len(item) >= MANY and is_cache(item, Counter(map(type, item))):
                    self.kept[id(item)] = item
                elif len(seen) + len(pending) < FEW:
                    pending.append(inner)

    @staticmethod
    def _lists_datasets(container: Any) -> bool:
        return any(map(is_dataset, set(map(type, islice(values_of(container), MANY)))))

    def _is_kept(self, route: Visit) -> bool:
        is_named = self._keep and route.member is not None and isinstance(route.member.name, str)
        if (
            is_named
            and self._keep.matches(route.names())
            and (type(route.value) not in ATOMS or _is_long(route.value))
        ):
            self.kept[id(route.value)] = route.value
        return id(route.value) in self.kept

    def _open(self, route: Visit) -> None:
        owner = route.value
        if route.parent is not None:
            top = route.top or route
            self._spread.setdefault(id(top), [top, 0])[1] += _BYTES_PER_OBJECT
        if self._keep:
            self._keep.note_class(type(owner))
        written = adapter_for(type(owner)).written
        own = () if written is None else written(owner)
        for member, value in self.links.members(owner):
            is_small_atom = type(value) in ATOMS and not _is_long(value)
            if is_small_atom and not self._keep:
                continue
            inner = Visit(
                value, member, route, route.top or (route if route.parent else None), route.depth + 1
            )
            if member.is_attribute and member.name in own:
                self.kept[id(value)] = value
            if not self._is_kept(inner) and not is_small_atom:
                self.links.add(owner, member, value)
                self._visit(inner)

    def _visit(self, route: Visit) -> None:
        if id(route.value) not in self._visits and id(route.value) not in self.kept:
            self._visits[id(route.value)] = route
            self._pending.append(route)

    def _judge(self, route: Visit) -> None:
        value, cls = route.value, type(route.value)
        if self._is_opaque(value):
            return
        is_data = route.parent is not None and id(route.parent.value) in self._hold_data
        if route.depth > MAX_DEPTH:
            self.left.append(route)
        elif self.node_classes and is_keyed_by(value, self.node_classes.__contains__):
            self.links.take_apart_keys(value)
            self._open(route)
        elif cls is list and self._must_be_a_real_list(route):
            self.left.append(route)
        elif is_data and (can_be_lazy(value) or issubclass(cls, tuple)):
            self._enter(route)
        elif can_be_lazy(value):
            self._judge_container(route)
        elif self.links.take_apart(value):
            self._hold_data.add(id(value))
            self._open(route)
        elif is_array_type(cls):
            self._judge_array(route)
        elif cls is types.MethodType:
            self._visit(Visit(value.__self__, Member("__self__", True), route))
        elif is_shared_type(cls):
            pass
        elif not can_open(cls) or self._is_closed(route) or adapter_for(cls).size:
            self.left.append(route)
        elif self._scale.is_graph(value, route.parent is None):
            self.nodes.append(route)
        else:
            if not issubclass(cls, (list, tuple, dict)):
                self.holders.append(route)
                self._scale.set_aside(value)
            if adapter_for(cls).has_no_caches:
                self._hold_data.add(id(value))
            self._open(route)

    @staticmethod
    def _must_be_a_real_list(route: Visit) -> bool:
        """The outermost holder with an opinion decides."""
        needed, step = False, route.parent if len(route.value) > FEW else None
        while step is not None:
            opinion = adapter_for(type(step.value)).needs_real_lists
            needed, step = needed if opinion is None else opinion, step.parent
        return needed

    @staticmethod
    def _is_closed(route: Visit) -> bool:
        """A model's tensors must stay the ones that its optimizer has. A long subclass stays as it is."""
        cls = type(route.value)
        if issubclass(cls, (list, tuple, dict)):
            return len(route.value) >= MANY
        return route.parent is not None and derives_from(cls, "torch.nn", "Module") and not is_dataset(cls)

    def _judge_array(self, route: Visit) -> None:
        value = route.value
        if self._rules.is_shared(value):
            return
        dense = as_dense(value)
        if dense is None or (is_tensor_type(type(value)) and value.requires_grad):
            self.left.append(route)
        elif max(dense.array.nbytes, base_bytes(value)) >= WORTH_MOVING:
            self.moves.append(route)
        elif dense.array.size > FEW:
            self._defer(route, dense.array.nbytes)

    def _judge_container(self, route: Visit) -> None:
        value = route.value
        is_array = isinstance(value, np.ndarray)
        count = value.size if is_array else len(value)
        kinds = Counter(map(type, values_of(value)))
        if is_cache(value, kinds):
            self.left += [route] * (0 < kinds[type(None)] < count)  # it may be sparse data instead
            return
        is_nested = is_deep_in_containers(route)
        if not is_array and self._holds_parts(value, count, kinds, is_nested):
            self._open(route)
        elif count >= MANY or (weight := self._scale.weight(value)) >= WORTH_MOVING:
            self.moves.append(route)
            self._keep_inside(route)
        elif count > FEW or (is_nested and count):
            self._defer(route, weight)
        else:
            self._open(route)

    def _holds_parts(self, container: Any, count: int, kinds: Counter[type], is_nested: bool) -> bool:
        """Whether the items are parts of the holder rather than records."""
        if any(map(is_dataset, kinds)) or (count < MANY and any(map(is_like_a_dataset, kinds))):
            return True
        if count <= FEW:
            is_namespace = isinstance(container, dict) and not is_nested
            has_helpers = any(cls not in _PLAIN and not adapter_for(cls).size for cls in kinds)
            return is_namespace or has_helpers or leads_to_unstorable(container)
        unstorable = sum(number for cls, number in kinds.items() if issubclass(cls, UNSTORABLE))
        if unstorable > (0 if count < MANY else count // 2):
            return True
        if not any(map(self._rules.adapts, kinds)):
            return False
        sample = list(islice(values_of(container), 0, None, count // 64 | 1))
        return 2 * sum(map(self._must_stay_itself, sample)) > len(sample)

    def _must_stay_itself(self, item: Any) -> bool:
        # A view of a memmap or of onecopy's memory is only a position, which a collection can hold.
        is_view = isinstance(item, np.ndarray) and self._rules.is_position(item)
        is_trained = is_tensor_type(type(item)) and item.requires_grad
        return is_trained or (not is_view and self._rules.is_shared(item))

    def _defer(self, route: Visit, weight: int) -> None:
        assert route.parent is not None and route.member is not None
        name = route.member.name if route.member.is_attribute else None
        self._light[type(route.parent.value), name].append((route, weight))

    def _judge_light_together(self) -> None:
        """A thousand small datasets in a ConcatDataset are bulk too."""
        groups, self._light = self._light, defaultdict(list)
        for group in groups.values():
            routes = [route for route, _ in group]
            if sum(weight for _, weight in group) >= WORTH_MOVING_TOGETHER:
                self.moves += routes
            else:
                for route in routes:
                    if not is_array_type(type(route.value)):
                        self._open(route)

    def _spare_views_of_kept(self) -> None:
        """Writes to a kept array must still show in its views."""
        kept = [extent(dense.array) for dense in map(as_dense, self.kept.values()) if dense is not None]

        def overlaps(route: Visit) -> bool:
            dense = as_dense(route.value)
            start, _, end = (0, 0, 0) if dense is None else extent(dense.array)
            return any(start < high and low < end for low, _, high in kept)

        if kept:
            self.moves = [route for route in self.moves if not overlaps(route)]
