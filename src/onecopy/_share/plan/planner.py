"""Walks the holders around the data, and chooses what moves. docs/sharing.md has the main rules."""

import types
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable
from itertools import islice
from typing import Any, NamedTuple
from weakref import getweakrefcount

import numpy as np

from onecopy._format.pytypes import mutability
from onecopy._format.pytypes.attributes import attributes_of
from onecopy._format.pytypes.subclasses import base_of
from onecopy._format.wire.ndarray import extent
from onecopy._format.wire.parts import traits_of
from onecopy._format.wire.tags import MAX_DEPTH
from onecopy._format.write.laziness import can_be_lazy
from onecopy._format.write.weigher import Weigher
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import is_array_type, is_tensor_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.plan.code_reader import CodeReader
from onecopy._share.plan.heuristics import (
    UNSTORABLE,
    base_bytes,
    has_dict_apart,
    is_cache,
    is_dataset,
    is_deep_in_containers,
    is_keyed_by,
    is_like_a_dataset,
    is_users_container,
    leads_to_unstorable,
    length_of,
    values_of,
)
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.members import ATOMS, Member, Visit, can_open, is_small_atom, members
from onecopy._share.plan.reference_graph import ReferenceGraph
from onecopy._share.plan.tiny_datasets import tiny_datasets_in
from onecopy._share.plan.verdicts import Plan
from onecopy._share.storage_rules import SharingRules, is_by_reference_type
from onecopy._thresholds import FEW, MANY, NOTABLE, WORTH_MOVING, WORTH_MOVING_TOGETHER
from onecopy._util.optional import derives_from

_BYTES_PER_OBJECT = 200  # roughly, with its table of members
_BYTES_PER_ATOM = 32  # without its text
_PLAIN = ATOMS | {list, tuple, dict}


def _size_if_own(atom: Any) -> int:
    """The rough size of a number or a text, unless Python has only one of it."""
    if type(atom) in (str, bytes):
        return _BYTES_PER_ATOM + min(len(atom), _BYTES_PER_OBJECT)  # a long one is often common to many
    return 0 if atom is None or type(atom) is bool else _BYTES_PER_ATOM


def make_plan(
    root: Any,
    keep: Keep,
    rules: SharingRules,
    *,
    exact: bool = False,
    refused: dict[int, Any] | None = None,
    node_classes: Iterable[type] = (),
    of_holders: Container[int] = (),
    opens_small_dicts: bool = False,
    should_skip: Callable[[Any], bool] = lambda value: False,
    drops_caches: bool = True,
) -> Plan:
    """Decide what moves, starting from `root`.

    `refused` has the values that are known to have to stay, by id, and `node_classes` those known so far.
    `of_holders` has the ids of the containers whose datasets are known to be unfit for records.
    With `opens_small_dicts`, each value of a small dict that was passed in gets a verdict of its own. Values
    for which `should_skip` is true are visited, but neither judged nor taken apart. Without `drops_caches`,
    an exact plan leaves the holders' caches in place, and so is not fit to be carried out.
    """
    options = _Options(keep, rules, exact, opens_small_dicts, should_skip, of_holders, exact and drops_caches)
    # keep= may name an attribute of any dataset, which only a walk that opens them all can find.
    first = options._replace(of_holders=None) if keep or not exact else options
    plan = _Planner(first, refused or {}, set(node_classes)).walk(root)
    keep.check_all_matched()
    # Walk again with what the first walk learnt. That one may have entered a kept object by another name, or
    # a small node before it met a large one.
    if plan.kept or plan.node_classes or (keep and exact):
        plan = _Planner(options if exact else first, plan.kept, plan.node_classes).walk(root)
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


class _Options(NamedTuple):
    """What stays the same throughout a walk. See `make_plan`."""

    keep: Keep
    rules: SharingRules
    exact: bool
    opens_small_dicts: bool
    should_skip: Callable[[Any], bool]
    of_holders: Container[int] | None  # None stands for all containers
    drops_caches: bool
    is_dry: bool = False  # whether nothing that the walk finds will move, so that it need take nothing apart


class _Planner:
    """The state of one breadth-first walk. Its lists and dicts become the fields of a `Plan`."""

    def __init__(self, options: _Options, kept: dict[int, Any], node_classes: set[type]) -> None:
        keep, rules, exact = options.keep, options.rules, options.exact
        self._options = options
        self.moves: list[Visit] = []
        self.graph = ReferenceGraph(rules.take_apart)
        self.kept = dict(kept)
        self.given: set[int] = set()
        self.nodes: list[Visit] = []
        self.holders: list[Visit] = []
        self.left: list[Visit] = []
        self.of_datasets: set[int] = set()
        self._record_classes: list[tuple[Visit, Iterable[type]]] = []  # of each collection that moves
        self._data_owners: set[int] = set()  # owners whose containers are never caches or namespaces
        # The rough size of the objects opened under each of the root's members, by that member's id.
        self._opened_bytes: defaultdict[int, int] = defaultdict(int)
        self._keep, self._exact = keep, exact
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
        self._judge_pending()
        reader = CodeReader({id(visit.value) for visit in self.holders})
        self._show_code_to(reader, 0)
        # Variables come last, so that what an attribute leads to as well is named by that attribute.
        outer = self if self._exact else self._dry_planner()
        outer._walk_variables(reader)
        return Plan(
            # Nodes go first, so that a list of some of them finds them to be nodes.
            moves=self.nodes + self.moves,
            left=self.left if outer is self else self.left + outer.left,
            scattered=self._scattered() if outer is self else self._scattered() + outer._scattered(),
            holders=self.holders,
            visits=self._visits,
            kept=self.kept,
            given=self.given,
            node_classes=self.node_classes,
            graph=self.graph,
            exact=self._exact,
            reads=reader.reads,
            out_of_reach=[] if outer is self else outer.nodes + outer.moves,
            of_datasets=self.of_datasets,
        )

    def _can_be_lazy(self, value: Any, is_nested: bool = False) -> bool:
        """A short instance of a user's container class is a holder, unless it lies in what moves."""
        is_holder = is_users_container(type(value)) and (
            (length_of(value) <= FEW and not is_nested) or self._has_dict_apart(value)
        )
        return not is_holder and can_be_lazy(value, self._exact)

    def _has_dict_apart(self, value: Any) -> bool:
        if self._exact and has_dict_apart(value):
            self._weigher.release()  # the reference may be only its own
        return self._exact and has_dict_apart(value)

    def _judge_pending(self) -> None:
        while self._pending or self._deferred:
            while self._pending:
                self._judge(self._pending.popleft())
            self._judge_deferred()

    def _scattered(self) -> list[tuple[int, Visit]]:
        return [(size, self._visits[key]) for key, size in self._opened_bytes.items() if size >= 2 * NOTABLE]

    def _dry_planner(self) -> "_Planner":
        """A planner for the variables in plain mode. It sees what moves too, since they keep the original."""
        moving = {id(visit.value) for visit in (*self.nodes, *self.moves)}
        staying = {key: visit.value for key, visit in self._visits.items() if key not in moving}
        options = self._options._replace(rules=SharingRules(notes_memmaps=False), is_dry=True)
        return _Planner(options, self.kept | staying, set())

    def _show_code_to(self, reader: CodeReader, start: int) -> None:
        """Give the reader the values from the `start`th visit on, and the classes of new records."""
        for visit in islice(self._visits.values(), start, None):
            if type(visit.value) not in _PLAIN:
                reader.add(visit.value, visit.variable and visit.variable.key)
        while self._record_classes:
            visit, classes = self._record_classes.pop()
            for cls in classes:
                reader.add_class(cls, visit.variable and visit.variable.key)

    def _walk_variables(self, reader: CodeReader) -> None:
        """Judge what the code reads. That may be more objects with code, which reads more."""
        while found := reader.take():
            start = len(self._visits)
            for variable, value in found:
                if not self._is_kept(visit := Visit.of_variable(variable, value)):
                    self._enqueue(visit)
            self._judge_pending()
            self._show_code_to(reader, start)

    def _judge_data(self, visit: Visit) -> None:
        """Judge a value that is known to be data, such as the root or an item of a root tuple."""
        value, is_root = visit.value, visit.parent is None
        if self._options.opens_small_dicts and type(value) is dict and len(value) <= FEW:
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
            if not self._moves_with_its_datasets(visit):
                self.given.add(id(value))
                self._data_owners.add(id(value))
                self._open(visit)
        elif is_root or length_of(value) >= MANY or self._weigher.weight(value) >= WORTH_MOVING:
            self.moves.append(visit)
            self._record_classes.append((visit, set(map(type, islice(values_of(value), MANY)))))
            self._keep_inside(visit)

    def _keep_inside(self, visit: Visit) -> None:
        """Find the kept keys and the caches among the named parts of a container that moves."""
        pending, seen = [visit], set()
        while pending:
            visit = pending.pop()
            value = visit.value
            if is_users_container(type(value)):
                for name, item in attributes_of(value).items():
                    self._is_kept(visit.inner(Member(name, True), item))
            if not issubclass(type(value), dict) or id(value) in seen or length_of(value) >= MANY:
                continue
            seen.add(id(value))
            for member, item in members(value):
                if self._is_kept(inner := visit.inner(member, item)) or length_of(value) > FEW:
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
            and not is_small_atom(visit.value)
        ):
            self.kept[id(visit.value)] = visit.value
        return id(visit.value) in self.kept

    def _open(self, visit: Visit) -> None:
        """Queue the members of a value that stays in place, to be judged one by one."""
        owner = visit.value
        # A long list of datasets answers for its own size, wherever it lies.
        is_long = type(owner) in _PLAIN and len(owner) >= MANY and self._contains_datasets(owner)
        top = visit if is_long else visit.top or (None if visit.parent is None else visit)
        size = _BYTES_PER_OBJECT
        if self._keep:
            self._keep.note_class(type(owner))
        if self._options.drops_caches and (drop_caches := adapter_for(type(owner)).drop_caches):
            drop_caches(owner)
        written_attributes = adapter_for(type(owner)).written_attributes
        written = () if written_attributes is None else written_attributes(owner)
        for member, value in self.graph.members(owner):
            if is_small := is_small_atom(value):
                size += _size_if_own(value)
                if not self._keep:
                    continue
            inner = Visit(value, member, visit, top, visit.depth + 1, visit.variable)
            if member.is_attribute and member.name in written:
                self.kept[id(value)] = value
            if not self._is_kept(inner) and not is_small:
                self.graph.add(owner, member, value)
                self._enqueue(inner)
        if top is not None:
            self._opened_bytes[id(top.value)] += size

    def _enqueue(self, visit: Visit) -> None:
        if id(visit.value) not in self._visits and id(visit.value) not in self.kept:
            self._visits[id(visit.value)] = visit
            self._pending.append(visit)

    def _judge(self, visit: Visit) -> None:
        """Decide whether a value moves, is left private, or is opened."""
        value, cls = visit.value, type(visit.value)
        if self._options.should_skip(value):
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
        elif self._can_be_lazy(value, is_deep_in_containers(visit)):
            self._judge_container(visit)
        elif self._options.is_dry and adapter_for(cls).take_apart is not None:
            self.moves.append(visit)
        elif self.graph.take_apart(value):
            self._data_owners.add(id(value))
            self._open(visit)
        elif is_array_type(cls):
            self._judge_array(visit)
        elif cls is types.MethodType:
            self._enqueue(visit.inner(Member("__self__", True), value.__self__))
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
        if not self._exact:
            return True
        is_tied = getweakrefcount(value) or self._has_dict_apart(value)
        return not is_tied and traits_of(value).storage != mutability.LIVE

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
            return length_of(visit.value) >= MANY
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
        count = length_of(value)
        kinds = Counter(map(type, values_of(value)))
        may_be_sparse_data = 0 < kinds[type(None)] < count
        if (
            not issubclass(type(value), (set, frozenset))
            and is_cache(value, kinds)
            and not (self._exact and may_be_sparse_data)
        ):
            if may_be_sparse_data:
                self.left.append(visit)
            return
        is_nested = is_deep_in_containers(visit)
        if not is_array and self._holds_parts(value, count, kinds, is_nested):
            if not (any(map(is_like_a_dataset, kinds)) and self._moves_with_its_datasets(visit)):
                self._open(visit)
        elif count >= MANY or (weight := self._weigher.weight(value)) >= WORTH_MOVING:
            self.moves.append(visit)
            self._record_classes.append((visit, kinds))
            self._keep_inside(visit)
        elif count > FEW or (is_nested and count):
            self._defer(visit, weight)
        else:
            self._open(visit)

    def _moves_with_its_datasets(self, visit: Visit) -> bool:
        """Judge a container of datasets as a collection, if they are tiny. Returns whether it did."""
        value, of_holders = visit.value, self._options.of_holders
        if of_holders is None or id(value) in of_holders:
            return False
        if (
            not issubclass(type(value), (list, tuple, dict))
            or not self._can_be_lazy(value)
            or len(value) <= FEW
        ):
            return False
        if (tiny := tiny_datasets_in(visit, self._rules)) is None:
            return False
        if len(value) >= MANY or tiny.weight >= WORTH_MOVING:
            self.moves.append(visit)
        elif visit.parent is not None:
            self._defer(visit, tiny.weight)
        else:
            return False
        self.of_datasets.add(id(value))
        self._record_classes.append((visit, tiny.classes))
        for inner in tiny.apart:
            self._enqueue(inner)
        return True

    def _holds_parts(self, container: Any, count: int, kinds: Counter[type], is_nested: bool) -> bool:
        """Whether the items are parts of the holder rather than records."""
        if any(map(is_dataset, kinds)) or (count < MANY and any(map(is_like_a_dataset, kinds))):
            return True
        if count <= FEW:
            is_namespace = isinstance(container, dict) and not is_nested
            has_helpers = not all(map(self._is_data_type, kinds))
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

    def _is_data_type(self, cls: type) -> bool:
        return (
            cls in _PLAIN or adapter_for(cls).size is not None or (self._exact and base_of(cls) is not None)
        )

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
