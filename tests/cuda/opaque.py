"""An array that offers only NumPy's dispatch protocols, and never mixes with NumPy's own arrays.

It is a lint for code that is meant to reach CuPy: it shows that nothing is taken to the host. It
computes with NumPy, so it is no evidence of what CuPy computes.
"""

from types import ModuleType

import numpy as np

_ATTRIBUTES = {"shape", "dtype", "ndim", "size", "flags", "real", "imag", "T", "mT"}
_METHODS = {"reshape", "transpose", "ravel", "view", "astype", "copy", "diagonal", "conj"}
_METHODS |= {"all", "any", "min", "max", "sum", "prod", "argmax"}


def wrapped(x):
    if isinstance(x, tuple | list):
        return (list if isinstance(x, list) else tuple)(map(wrapped, x))
    return Opaque(np.asarray(x)) if isinstance(x, np.ndarray | np.generic) else x


def bare(x):
    if isinstance(x, tuple | list):
        return type(x)(map(bare, x))
    if isinstance(x, np.ndarray):
        raise TypeError("a NumPy array among device arrays")
    return x.hidden if isinstance(x, Opaque) else x


def called(function, /, *args, **keywords):
    return wrapped(function(*bare(args), **{key: bare(x) for key, x in keywords.items()}))


class Opaque(np.lib.mixins.NDArrayOperatorsMixin):
    waits = 0  # how often a value was read on the host

    def __init__(self, hidden):
        self.hidden = hidden

    def __array__(self, *args, **keywords):
        raise TypeError("an implicit conversion to a NumPy array")

    def __array_ufunc__(self, ufunc, method, *args, **keywords):
        if method != "__call__" and (method == "at" or ufunc not in (np.add, np.multiply)):
            raise NotImplementedError(f"{ufunc.__name__}.{method}")
        return called(getattr(ufunc, method), *args, **keywords)

    def __array_function__(self, function, types, args, keywords):
        return called(function, *args, **keywords)

    def __getattr__(self, name):
        if name in _METHODS:
            return lambda *args, **keywords: called(getattr(self.hidden, name), *args, **keywords)
        if name in _ATTRIBUTES:
            return wrapped(getattr(self.hidden, name))
        raise AttributeError(name)

    def __getitem__(self, index):
        return wrapped(self.hidden[bare(index)])

    def __setitem__(self, index, value):
        self.hidden[bare(index)] = bare(value)

    def __len__(self):
        return len(self.hidden)

    def __float__(self):
        Opaque.waits += 1
        return float(self.hidden)

    def __bool__(self):
        return bool(float(self))


class Namespace:
    """A module whose functions take and give only opaque arrays."""

    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        found = getattr(self.module, name)
        if isinstance(found, ModuleType):
            return Namespace(found)
        return lambda *args, **keywords: called(found, *args, **keywords)
