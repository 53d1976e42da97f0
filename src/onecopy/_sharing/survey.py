"""Walks the holders around the data, and chooses what moves. docs/sharing.md states these rules."""

import _thread
import io
import types
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from onecopy._codec.arrays import extent
from onecopy._codec.scale import Scale
from onecopy._codec.writer import can_be_lazy
from onecopy._sharing.dense import as_dense, derives_from, is_array_type, is_tensor_type
from onecopy._sharing.keep import Keep
from onecopy._sharing.members import ATOMS, Links, Member, can_open, members
from onecopy._sharing.rules import SharingRules, is_shared_type
from onecopy._text import path_text

FEW = 32  # a dict or tuple of no more is a namespace, whose members are judged one by one
MANY = 1024  # a list or dict of so many is a collection, however light
BULKY = 64 << 10
BULKY_TOGETHER = 1 << 20

_UNSTORABLE = (types.FunctionType, types.MethodType, io.IOBase, _thread.LockType, _thread.RLock)
_PLAIN = ATOMS | {list, tuple, dict}


class Route(NamedTuple):
    """How the walk first came to a value."""

    value: Any
    member: Member | None = None
    parent: "Route | None" = None

    def members(self) -> list[Member]:
        found, route = [], self
        while route.parent is not None and route.member is not None:
            found.append(route.member)
            route = route.parent
        return found[::-1]

    def names(self) -> list[str]:
        return [member.name for member in self.members() if isinstance(member.name, str)]

    def text(self, root: str) -> str:
        return root + path_text([member.step() for member in self.members()])


def _is_dataset(cls: type) -> bool:
    return derives_from(cls, "torch.utils.data", "Dataset")


def _values(container: Any) -> Iterable[Any]:
    if isinstance(container, np.ndarray):
        return container.flat
    return container.values() if isinstance(container, dict) else container


def _is_like_a_dataset(cls: type) -> bool:
    is_container = issubclass(cls, (list, tuple, dict)) or is_array_type(cls)
    return not is_container and can_open(cls) and hasattr(cls, "__getitem__") and hasattr(cls, "__len__")


def _is_cache(container: Any, kinds: Counter[type]) -> bool:
    """Mostly None, or nothing but empty lists, dicts and sets: the dataset means to fill it."""
    count = kinds.total()
    is_empty = {list, dict, set}.issuperset(kinds) and not any(_values(container))
    return count > FEW and (2 * kinds[type(None)] > count or is_empty)


def _is_deep_in_containers(route: Route) -> bool:
    """Two levels of small dicts are namespaces. Below that they are data, such as a trie."""
    parent = route.parent
    grandparent = parent and parent.parent
    return all(step is not None and isinstance(step.value, (dict, list)) for step in (parent, grandparent))


def _leads_to_unstorable(container: Any) -> bool:
    """Whether a function, file or lock is near, through small containers only."""
    pending = deque([container])
    for _ in range(MANY):
        if not pending:
            break
        value = pending.popleft()
        if isinstance(value, _UNSTORABLE):
            return True
        if type(value) in (list, tuple, dict) and len(value) <= FEW:
            pending.extend(item for item in _values(value) if type(item) not in ATOMS)
    return False


def _base_bytes(obj: Any) -> int:
    """The size of the memory that an array keeps alive."""
    largest = 0
    while obj is not None:
        if is_tensor_type(type(obj)):
            return max(largest, int(obj.untyped_storage().nbytes()))
        if isinstance(obj, (np.ndarray, bytes, bytearray)):
            largest = max(largest, obj.nbytes if isinstance(obj, np.ndarray) else len(obj))
        obj = getattr(obj, "base", None)
    return largest


class Survey:
    def __init__(self, root: Any, keep: Keep, rules: SharingRules, kept: dict[int, Any]) -> None:
        self.moves: list[Route] = []
        self.links = Links()
        self.kept = dict(kept)
        self.given: set[int] = set()  # containers passed to share() itself, which are copied and not edited
        self.datasets: list[Any] = []
        self._keep = keep
        self._rules = rules
        self._scale = Scale(rules)
        self._seen = {id(root)}
        self._pending: deque[Route] = deque()
        self._light: defaultdict[tuple[type, Any], list[tuple[Route, int]]] = defaultdict(list)
        self._enter(Route(root))
        while self._pending or self._light:
            while self._pending:
                self._judge(self._pending.popleft())
            self._judge_light_together()
        self._spare_views_of_kept()

    def _enter(self, route: Route) -> None:
        """Judge what was passed to share(), or is inside a tuple that was."""
        value, is_root = route.value, route.parent is None
        if is_array_type(type(value)) and not can_be_lazy(value):
            if not is_root:
                self._judge_array(route)
            elif as_dense(value) is not None and not self._rules.is_shared(value):
                self.moves.append(route)
        elif not can_be_lazy(value) and not isinstance(value, tuple):
            self._judge(route)
        elif not can_be_lazy(value) or self._lists_datasets(value):
            self.given.add(id(value))
            self._open(route)
        elif is_root or len(value) >= MANY or self._scale.weight(value) >= BULKY:
            self.moves.append(route)
            self._keep_inside(route)

    def _keep_inside(self, route: Route) -> None:
        """Find the kept keys and the caches among the named parts of a dict that moves."""
        pending, seen = [route], set()
        while pending:
            route = pending.pop()
            value = route.value
            if not isinstance(value, dict) or id(value) in seen or len(value) >= MANY:
                continue
            seen.add(id(value))
            for member, item in members(value):
                if self._is_kept(inner := Route(item, member, route)) or len(value) > FEW:
                    continue
                if type(item) is list and len(item) >= MANY and _is_cache(item, Counter(map(type, item))):
                    self.kept[id(item)] = item
                elif len(seen) + len(pending) < FEW:
                    pending.append(inner)

    @staticmethod
    def _lists_datasets(container: Any) -> bool:
        return any(map(_is_dataset, set(map(type, islice(_values(container), MANY)))))

    def _is_kept(self, route: Route) -> bool:
        is_named = self._keep and route.member is not None and isinstance(route.member.name, str)
        if is_named and self._keep.matches(route.names()) and type(route.value) not in ATOMS:
            self.kept[id(route.value)] = route.value
        return id(route.value) in self.kept

    def _open(self, route: Route) -> None:
        owner = route.value
        if self._keep:
            self._keep.note_class(type(owner))
        for member, value in members(owner):
            if type(value) in ATOMS and not self._keep:
                continue
            inner = Route(value, member, route)
            if self._is_kept(inner) or type(value) in ATOMS:
                continue
            self.links.add(owner, member, value)
            if id(value) not in self._seen:
                self._seen.add(id(value))
                self._pending.append(inner)

    def _judge(self, route: Route) -> None:
        value, cls = route.value, type(route.value)
        if (
            route.parent is not None
            and id(route.parent.value) in self.given
            and (can_be_lazy(value) or isinstance(value, tuple))
        ):
            self._enter(route)
        elif can_be_lazy(value):
            self._judge_container(route)
        elif is_array_type(cls):
            self._judge_array(route)
        elif cls is types.MethodType:
            if id(value.__self__) not in self._seen and id(value.__self__) not in self.kept:
                self._seen.add(id(value.__self__))
                self._pending.append(Route(value.__self__, Member("__self__", True), route))
        elif can_open(cls) and not is_shared_type(cls) and not self._is_closed(route):
            if _is_dataset(cls):
                self.datasets.append(value)
            self._open(route)

    @staticmethod
    def _is_closed(route: Route) -> bool:
        """A model's tensors must stay the ones that its optimizer has. A long subclass stays as it is."""
        cls = type(route.value)
        if issubclass(cls, (list, tuple, dict)):
            return len(route.value) >= MANY
        return route.parent is not None and derives_from(cls, "torch.nn", "Module") and not _is_dataset(cls)

    def _judge_array(self, route: Route) -> None:
        value = route.value
        dense = None if self._rules.is_shared(value) else as_dense(value)
        if dense is None or (is_tensor_type(type(value)) and value.requires_grad):
            return
        if max(dense.array.nbytes, _base_bytes(value)) >= BULKY:
            self.moves.append(route)
        elif dense.array.size > FEW:
            self._defer(route, dense.array.nbytes)

    def _judge_container(self, route: Route) -> None:
        value = route.value
        is_array = isinstance(value, np.ndarray)
        count = value.size if is_array else len(value)
        kinds = Counter(map(type, _values(value)))
        if _is_cache(value, kinds):
            return
        is_nested = _is_deep_in_containers(route)
        if not is_array and self._holds_parts(value, count, kinds, is_nested):
            self._open(route)
        elif count >= MANY or (weight := self._scale.weight(value)) >= BULKY:
            self.moves.append(route)
            self._keep_inside(route)
        elif count > FEW or (is_nested and count):
            self._defer(route, weight)
        else:
            self._open(route)

    def _holds_parts(self, container: Any, count: int, kinds: Counter[type], is_nested: bool) -> bool:
        """Whether the items are parts of the holder rather than records."""
        if any(map(_is_dataset, kinds)) or (count < MANY and any(map(_is_like_a_dataset, kinds))):
            return True
        if count <= FEW:
            is_namespace = isinstance(container, dict) and not is_nested
            return is_namespace or not _PLAIN.issuperset(kinds) or _leads_to_unstorable(container)
        unstorable = sum(number for cls, number in kinds.items() if issubclass(cls, _UNSTORABLE))
        if unstorable > (0 if count < MANY else count // 2):
            return True
        if not any(map(self._rules.adapts, kinds)):
            return False
        sample = list(islice(_values(container), 0, None, count // 64 | 1))
        return 2 * sum(map(self._must_stay_itself, sample)) > len(sample)

    def _must_stay_itself(self, item: Any) -> bool:
        # A view of a memmap or of onecopy's memory is only a position, which a collection can hold.
        is_view = isinstance(item, np.ndarray) and self._rules.is_position(item)
        is_trained = is_tensor_type(type(item)) and item.requires_grad
        return is_trained or (not is_view and self._rules.is_shared(item))

    def _defer(self, route: Route, weight: int) -> None:
        assert route.parent is not None and route.member is not None
        name = route.member.name if route.member.is_attribute else None
        self._light[type(route.parent.value), name].append((route, weight))

    def _judge_light_together(self) -> None:
        """A thousand small datasets in a ConcatDataset are bulk too."""
        groups, self._light = self._light, defaultdict(list)
        for group in groups.values():
            routes = [route for route, _ in group]
            if sum(weight for _, weight in group) >= BULKY_TOGETHER:
                self.moves += routes
            else:
                for route in routes:
                    if not is_array_type(type(route.value)):
                        self._open(route)

    def _spare_views_of_kept(self) -> None:
        """Writes to a kept array must still show in its views."""
        kept = [extent(dense.array) for dense in map(as_dense, self.kept.values()) if dense is not None]

        def overlaps(route: Route) -> bool:
            dense = as_dense(route.value)
            start, _, end, _ = (0, 0, 0, 0) if dense is None else extent(dense.array)
            return any(start < high and low < end for low, _, high, _ in kept)

        if kept:
            self.moves = [route for route in self.moves if not overlaps(route)]


def survey(root: Any, keep: Keep, rules: SharingRules) -> Survey:
    found = Survey(root, keep, rules, {})
    keep.check_all_matched()
    # The walk may have entered a kept object by another name before it met the kept one.
    return Survey(root, keep, rules, found.kept) if found.kept else found
