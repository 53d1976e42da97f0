"""Writes the lines of random programs. It looks only at the plain side, so it reads no shared record."""

import random
import re
from collections import Counter, OrderedDict, defaultdict, deque
from itertools import islice

import numpy as np
from twin_comparison import (
    INSTANCES,
    WITH_DICT,
    attribute_names,
    is_array,
    is_mutable,
    is_tensor,
    reachable,
)
from twin_programs import VARIABLES
from twin_structures import Node, SlottedNode, Stack

# In a template, X is the object and Y another of its kind. <name> is filled by the method `_name`.
SEQUENCE_READS = [
    "_ = X[<index>]",
    "_ = len(X), bool(X)",
    "<variable> = X[<slice>]",
    "<variable> = X[<position>:<position> + 3]",
    "<variable> = X + Y",
    "<variable> = X * <small>",
    "<variable> = list(X)",
    "<variable> = tuple(X)",
    "<variable> = [*reversed(X)][-3:]",
    "<variable> = sorted(X, key=rank)[:3]",
    "<variable> = max(X, key=rank)",
    "<variable> = random.Random(<small>).sample(X, 2)",
    "cursor = iter(X)",
    "cursor = reversed(X)",
]
LIST_EDITS = [
    "X[<index>] = <value>",
    "X[<position>] = X[<position>]",
    "i, j = <position>, <position>; X[i], X[j] = X[j], X[i]",
    "X.append(<value>)",
    "X.insert(<index>, <value>)",
    "X.extend([<value>, <value>])",
    "X.extend(Y[:3])",
    "X.extend(item for item in Y[:2])",
    "X.__iadd__(Y)",
    "X.__imul__(<small>)",
    "X.append(X.pop(0))",
    "X.pop(<index>)",
    "<variable> = X.pop()",
    "<variable> = X.pop(<position>)",
    "del X[<index>]",
    "del X[<slice>]",
    "X[<slice>] = [<value>, <value>]",
    "X[<position>:<position>] = Y[:3]",
    "X[:] = X[::-1]",
    "X[::2] = X[::2][::-1]",
    "X[:] = [item for item in X if rank(item) != <small>]",
    "X.reverse()",
    "X.sort(key=rank)",
    "X.sort(key=rank, reverse=True)",
    "random.Random(<small>).shuffle(X)",
    "<variable> = X.copy()",
    "<variable> = X + [<value>]",
    "<variable> = [<value>] + X",
    "<variable> = X[:2]; X.clear()",
]
DICT_READS = [
    "_ = X[<key>]",
    "_ = X.get(<key>), <key> in X, len(X)",
    "_ = list(X)[-3:], list(reversed(X))[:3]",
    "<variable> = next(reversed(X.items()))",
    "<variable> = list(X.values())[:3]",
    "<variable> = dict(X)",
    "<variable> = {**X}",
    "<variable> = X.copy()",
    "del X[<key>]",
    "<variable> = X.pop(<key>)",
    "X.pop(<key>, None)",
    "<variable> = X.popitem()",
    "key = <old_key>; X[key] = X.pop(key); del key",
    "for key in X: X[len(X), 'new'] = 1",
]
DICT_EDITS = [
    "X[<key>] = <value>",
    "X[<key>] = <value>",
    "X[<key>] = X[<old_key>]",
    "X[<key>] = X.pop(<old_key>)",
    "<variable> = X.setdefault(<key>, <value>)",
    "X.update({<key>: <value>}, x=<value>)",
    "X.update([(<key>, <value>)])",
    "X.update(Y)",
    "X.__ior__({<key>: <value>})",
    "<variable> = X | {<key>: <value>}",
    "<variable> = {<key>: <value>} | X",
    "<variable> = X | Y",
    "<variable> = X.get(<old_key>); X.clear()",
]
EDITS = {
    list: SEQUENCE_READS + 2 * LIST_EDITS,
    tuple: [*SEQUENCE_READS, "X[0] = 1"],
    dict: DICT_READS + DICT_EDITS,
    OrderedDict: [
        "X.move_to_end(<key>)",
        "X.move_to_end(<key>, last=False)",
        "<variable> = X.popitem(last=False)",
    ],
    defaultdict: ["X[<key>].append(<value>)", "<variable> = X[<key>]", "X.default_factory = dict"],
    # A Counter that leads back to itself cannot be pickled, so these hold numbers only.
    Counter: [
        *DICT_READS,
        "X[<key>] += 1",
        "X.update('abz')",
        "X.subtract(Y)",
        "X.__iadd__(Counter(a=-9, z=1))",
        "_ = X.most_common(3), X.total()",
        "<variable> = X + Y",
        "<variable> = X & Y",
        "<variable> = -X",
    ],
    set: [
        *(
            "X.add(<small>)",
            "X.discard(<small>)",
            "X.discard(1); X.add(1.0)",
            "X.remove(<small>)",
            "X.clear()",
        ),
        *("X.update(Y)", *(f"e = X; e {sign}= Y; del e" for sign in "-&^|"), "<variable> = X.copy()"),
        *(
            "<variable> = X | Y",
            "<variable> = {0, 9} - X",
            "_ = X <= Y, X == Y, <small> in X, X.isdisjoint(Y)",
        ),
    ],
    bytearray: ["X.append(<small>)", "X[0] = <small>", "memoryview(X)[-1] = <small>"],
    deque: [
        *("X.append(<value>)", "X.appendleft(<value>)", "X.rotate()", "X.rotate(-2)", "X[<index>] = <value>"),
        *("<variable> = X.popleft()", "<variable> = X.pop()", "del X[<index>]", "<variable> = X.copy()"),
    ],
    Stack: ["<variable> = X.top()", "X.meta = <value>", "<variable> = X.meta"],
    random.Random: ["_ = X.random()"],
    INSTANCES: [
        "X.<attribute> = <value>",
        "X.<attribute> = <value>",
        "object.__setattr__(X, '<attribute>', <value>)",
        "del X.<attribute>",
        "_ = X.<attribute>",
    ],
    WITH_DICT: ["vars(X)['<attribute>'] = <value>", "<variable> = vars(X)"],
    (Node, SlottedNode): ["<variable> = X.visits()", "X.visits()", "X.children.append(Y); Y.parent = X"],
}
ARRAY_READS = ["<variable> = X[1:]", "<variable> = X[::2]", "<variable> = X.reshape(-1)", "_ = X.sum()"]
ARRAY_WRITES = ["X[<position>] = <small>", "X[...] = <small>", "X.__iadd__(1)", "X[1:][:2] = <small>"]
NUMPY_WRITES = ["np.add(X, 1, out=X)", "X.fill(<small>)", "np.negative(X, out=X)"]
TENSOR_WRITES = ["X.mul_(2)", "X.numpy()[...] = <small>"]
SEARCHES = [
    "_ = X.index(X[<position>])",
    "_ = X.count(X[<position>])",
    "_ = <value> in X",
    "X.remove(X[<position>])",
    "_ = X == Y, X != Y",
    "_ = X == X[:]",
]
# Each replaces a value by one that `==` cannot tell from it.
LOOKALIKES = {
    int: ["float(X)", "bool(X)"],
    float: ["int(X)", "-X"],
    bool: ["int(X)"],
    list: ["list(X)", "X[:]", "copy.deepcopy(X)"],
    dict: ["dict(X)", "dict(reversed(X.items()))", "OrderedDict(X)"],
    set: ["set(X)", "frozenset(X)"],
}
NEW_VALUES = [
    *("0", "1", "1.0", "True", "0.0", "-0.0", "None", "'a'", "2**70", "b'b'", "(1, 2)"),
    *("[]", "[1, [2]]", "{}", "{'id': 3, 'tags': [1]}", "([], 1)", "{1}", "np.arange(3)"),
    *("Item(id=2, tags=[])", "Slotted(id=1, tags=[])"),
]
NEW_KEYS = ["0", "1", "1.0", "True", "2", "-1", "'x'", "'id'", "'k0'", "'k1'", "'a'", "(1, 'a')", "None"]
_LONGEST = 2500


def _has_a_dict_apart(root):
    references = Counter(map(id, values := list(reachable(root))))
    return any(isinstance(value, WITH_DICT) and references[id(vars(value))] > 1 for value in values)


def _owner_of(array):
    return array if getattr(array, "base", None) is None else _owner_of(array.base)


def _is_literal(key):
    return not isinstance(key, INSTANCES) and len(repr(key)) < 30


def _names(instance):
    """Through `vars`, a program can give an instance any key."""
    return [name for name in attribute_names(instance) if str(name).isidentifier() and name == str(name)]


class Writer:
    """Each public method returns one line, or `pass` if it finds nothing to work on."""

    def __init__(self, namespace, with_nan):
        self.namespace, self.with_nan = namespace, with_nan
        self.random = random.Random()
        self.unsettled = set()  # kinds of array that may no longer be written to: see `transfer`

    # Paths

    def _near_an_end(self, length):
        if self.random.random() < 0.1:
            return self.random.randrange(length)
        return self.random.choice([0, 0, 0, 1, 1, 2, 3, -1]) % length

    def _step(self, path, value):
        """One part of `value`, and one of the ways to reach it."""
        choose = self.random.choice
        if isinstance(value, INSTANCES) and (names := _names(value)):
            name = choose(names)
            return f"{path}.{name}", getattr(value, name)
        is_container = isinstance(value, (list, tuple, dict, deque, np.ndarray)) and not is_array(value)
        if not is_container or len(value) == 0:
            return None
        i = self.random.randrange(len(value)) if 6 < len(value) < 30 else self._near_an_end(len(value))
        if isinstance(value, dict):
            key, part = next(islice(value.items(), i, None))
            ways = [f"nth({path}.values(), {i})", f"nth({path}.items(), {i})[1]"]
            if _is_literal(key):
                ways += [f"{path}.get({key!r})", *[f"{path}[{key!r}]"] * 9]
            return choose(ways), part
        ways = [f"{path}[{i - len(value)}]", f"nth({path}, {i})", *[f"{path}[{i}]"] * 9]
        if not isinstance(value, deque):
            ways.append(f"{path}[{i}:][0]")
        return choose(ways), value[i]

    def _find(self, wanted):
        """A path to a value for which `wanted` is true, and that value."""
        for _ in range(60):
            name = self.random.choice(("data", "data", *VARIABLES))
            found, place = [], (name, self.namespace[name])
            for _ in range(7):
                if wanted(place[1]):
                    found.append(place)
                if (place := self._step(*place)) is None:
                    break
            if found:
                return self.random.choice(found)
        return None, None

    # Holes in templates

    def _variable(self, target):
        return self.random.choice(VARIABLES[1:])

    def _small(self, target):
        return self.random.randrange(3)

    def _position(self, target):
        return self._near_an_end(len(target) or 1)

    def _index(self, target):
        return self.random.choice([self._position(target)] * 6 + [-1, -2, len(target), -len(target) - 1])

    def _slice(self, target):
        start, stop = (self.random.choice(["", self._index(target)]) for _ in range(2))
        return f"{start}:{stop}:{self.random.choice(['', '', 2, -1, -3])}"

    def _old_key(self, target):
        if not target:
            return "0"
        key = next(islice(target, position := self._position(target), None))
        return repr(key) if _is_literal(key) else f"nth(X, {position})"

    def _key(self, target):
        if self.random.random() < 0.05 and not isinstance(target, Counter):
            return self._find(lambda value: isinstance(value, INSTANCES) and value.__hash__)[0]
        return self.random.choice([self._old_key(target), self.random.choice(NEW_KEYS)])

    def _attribute(self, target):
        return self.random.choice([*_names(target), "x", "x"])

    def _value(self, target):
        if self.random.random() < 0.4:
            return self.random.choice(["{}", "{}", "{}", "[{}]"]).format(self._find(is_mutable)[0])
        return self.random.choice(NEW_VALUES + ["float('nan')"] * 3 * self.with_nan)

    def _fill(self, templates, path, target):
        if path is None:
            return "pass"
        line = self.random.choice(templates)
        line = re.sub(r"<(\w+)>", lambda hole: str(getattr(self, f"_{hole[1]}")(target)), line)
        if re.search(r"\bY\b", line):
            other = self._find(lambda value: type(value) is type(target) and self._is_short(value))[0]
            line = re.sub(r"\bY\b", lambda _: other or path, line)
        return re.sub(r"\bX\b", lambda _: path, line)

    @staticmethod
    def _is_short(value):
        return not isinstance(value, list | tuple) or len(value) < _LONGEST

    # Lines

    def edit(self, kinds):
        path, target = self._find(lambda value: isinstance(value, kinds) and self._is_short(value))
        fitting = [line for kind, lines in EDITS.items() if isinstance(target, kind) for line in lines]
        if isinstance(target, OrderedDict | defaultdict):
            fitting += 4 * EDITS[type(target)]
        return self._fill(EDITS[Counter] if isinstance(target, Counter) else fitting, path, target)

    def edit_array(self):
        path, target = self._find(is_array)
        kind, own = ("tensor", TENSOR_WRITES) if is_tensor(target) else ("ndarray", NUMPY_WRITES)
        return self._fill(ARRAY_READS + ([] if kind in self.unsettled else ARRAY_WRITES + own), path, target)

    def edit_every_record(self):
        path, target = self._find(lambda value: isinstance(value, list) and len(value) > 4)
        lines = [
            "[row.update(x=<value>) for row in X if isinstance(row, dict) and 'tags' in row] and None",
            "[row['tags'].reverse() for row in X if isinstance(row, dict) and 'tags' in row] and None",
            "[row.append(<small>) for row in X[::2] if isinstance(row, list)] and None",
        ]
        return self._fill(lines, path, target)

    def replace_by_lookalike(self):
        path, target = self._find(lambda value: type(value) in (list, dict) and value)
        if path is None:
            return "pass"
        position = self._position(target)
        key = next(islice(target, position, None)) if isinstance(target, dict) else position
        if not _is_literal(key):
            return "pass"
        forms = LOOKALIKES.get(type(target[key]), ["copy.copy(X)"])
        return self._fill([f"X = {form}" for form in forms], f"{path}[{key!r}]", target[key])

    def search(self):
        """Containers find a NaN by its identity, which a number need not keep."""
        path, target = self._find(lambda value: isinstance(value, list))
        return "pass" if self.with_nan else self._fill(SEARCHES, path, target)

    def hold(self):
        return self._fill(["<variable> = X"], *self._find(is_mutable))

    def drop(self):
        return self._fill(["<variable> = None", "a = b = c = d = None", "cursor = iter(())"], "", None)

    def look(self):
        lines = ["_ = X", "_ = X is Y", "_ = X is X", "_ = next(cursor)", "<variable> = next(cursor)"]
        return self._fill(lines, *self._find(is_mutable))

    def read_many(self):
        """Reads push out the records that were read before."""
        path, target = self._find(lambda value: isinstance(value, list | dict) and len(value) > 4)
        items = "X.values()" if isinstance(target, dict) else "X"
        lines = [f"_ = sum(map(rank, {items}))", f"_ = len(list({items}))", f"_ = rank(nth({items}, 4))"]
        return self._fill(lines, path, target)

    def _subject(self):
        if self.random.random() < 0.3:
            return "data", self.namespace["data"]
        return self._find(lambda value: isinstance(value, (list, dict, *INSTANCES)) or is_array(value))

    def copy(self):
        forms = (
            "copy.copy(X)",
            "copy.deepcopy(X)",
            "copy.deepcopy([X, Y])",
            "pickled(X)",
            "pickled((Y, X), 2)",
        )
        return self._fill([f"<variable> = {form}" for form in forms], *self._subject())

    def transfer(self, function):
        """A copy by `sent` or `reloaded`, which the plain side makes with pickle.

        Pickle parts views that overlap, where onecopy may keep them together, and torch moves the private
        tensors that it sends to memory that both sides write. After either, writes have no one right result.
        """
        path, target = self._subject()
        if _has_a_dict_apart(target):  # in a cycle, pickle then leaves its instance empty
            return "pass"
        arrays = {id(value): value for value in reachable(target) if is_array(value)}.values()
        bases = [id(_owner_of(x)) for x in arrays if not is_tensor(x)]
        if len(bases) < len(arrays):
            self.unsettled.add("tensor")
        if len(set(bases)) < len(bases):
            self.unsettled.add("ndarray")
        name = "data" if path == "data" and self.random.random() < 0.5 else "<variable>"
        return self._fill([f"{name} = {function}(X)"], path, target)

    def share(self):
        lines = [
            "<variable> = share(X, exact=True)",
            "share(X, exact=True)",
            "data = share(data, exact=True)",
        ]
        return self._fill(lines, *self._subject())

    def unshare(self):
        """It copies instances, and no copy keeps a `__dict__` that is also in use apart from its instance."""
        names = ", ".join(VARIABLES)
        if _has_a_dict_apart([self.namespace[name] for name in VARIABLES]):
            return None
        return f"cursor = iter(()); {names} = unshare([{names}])"
