"""Users' subclasses of the built-in containers, in the styles that research code has."""

import abc
from collections import Counter, OrderedDict, defaultdict, deque
from functools import cached_property, wraps


def counted(method):
    @wraps(method)
    def call(self, *args):
        self.calls += 1
        return method(self, *args)

    return call


class Vocabulary(dict):
    unknown, calls = -1, 0

    def __init__(self, words, name):
        super().__init__((word, number) for number, word in enumerate(words))
        self.name = name

    def __missing__(self, word):
        return self.unknown

    def encode(self, text):
        return [self[word] for word in text.split()]

    @counted
    def stored(self, word):
        return super().get(word)

    def old_style(self, word):
        return super(Vocabulary, self).__contains__(word), self.__class__ is Vocabulary  # noqa: UP008

    def by_type(self, other):
        type(self).calls = self.calls
        return isinstance(other, type(self)), super(type(self), self).__len__(), Vocabulary.calls

    @cached_property
    def longest(self):
        return max(self, key=len)

    @classmethod
    def empty(cls):
        return cls([], "empty")


class Folded(Vocabulary):
    def __getitem__(self, word):
        return super().__getitem__(word.lower())

    def __setitem__(self, word, number):
        super().__setitem__(word.lower(), number)


class Samples(list, metaclass=abc.ABCMeta):
    __slots__ = ("root",)

    def __getitem__(self, index):
        return f"{self.root}/{super().__getitem__(index)['path']}"

    @property
    def size(self):
        return len(self)


class Known(set):
    def has_all(self, *members):
        return self >= set(members)


class Stopwords(frozenset):
    def strip(self, text):
        return [word for word in text.split() if word not in self]


class Recent(deque):
    def last(self):
        return self[-1]


class Groups(defaultdict):
    def sizes(self, *keys):
        return [len(self[key]) for key in keys]


class Ranking(OrderedDict):
    def promote(self, key):
        self.move_to_end(key, last=False)


class Frequencies(Counter):
    def share_of(self, key):
        return self[key] / self.total()


class Dotted(dict):
    __getattr__ = dict.get
    __setattr__ = dict.__setitem__


class Branch(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class OwnDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


class Direct(dict):
    def raw(self, key):
        return dict.__getitem__(self, key)
