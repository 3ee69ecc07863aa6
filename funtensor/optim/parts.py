"""Different steps for different parts of a tree. A step sees None in place of the other parts."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from funtensor import tree
from funtensor.core.errors import located
from funtensor.optim.base import GradientTransformation, stateless


def partition(
    transforms: Mapping[Hashable, GradientTransformation], param_labels: Any
) -> GradientTransformation:
    """Give each leaf to the optimizer that its label names. The state is a dict by label.

    `param_labels` is a tree of labels, in which one may stand for a whole subtree, or a function
    from the parameters to such a tree. The function is also called on the updates, so it should
    look at paths and shapes only.

    >>> from funtensor import optim
    >>> groups = partition({"slow": optim.sgd(0.5), "fast": optim.sgd(2.0)}, ["slow", "fast"])
    >>> updates, _ = groups.update([1.0, 1.0], groups.init([0.0, 0.0]))
    >>> [float(u) for u in updates]
    [-0.5, -2.0]
    """
    return _by_label("partition", dict(transforms), param_labels)


def masked(inner: GradientTransformation, mask: Any) -> GradientTransformation:
    """Apply `inner` where `mask` is True. The other updates pass through it unchanged.

    `mask` is a tree of booleans or a function that makes one, like the labels of `partition`.
    """
    return _by_label("masked", {True: inner, False: stateless(lambda updates, _: updates)}, mask)


def _is_none(x: Any) -> bool:
    return x is None


def _by_label(
    name: str, steps: dict[Hashable, GradientTransformation], labels: Any
) -> GradientTransformation:
    # A model that holds labels can be called too, but is not a leaf.
    is_function = callable(labels) and tree.structure(labels).root is None

    def labels_of(full: Any) -> list[Any]:
        prefix, structure = tree.flatten(labels(full) if is_function else labels, _is_none)
        try:
            parts = structure.flatten_up_to(full)
        except ValueError as error:
            raise located(ValueError, f"{name}: the labels do not fit the tree: {error}") from None
        found = []
        for i, (label, part) in enumerate(zip(prefix, parts)):
            label = label.item() if np.shape(label) == () and hasattr(label, "item") else label
            if tree.leaves(part) and not (isinstance(label, Hashable) and label in steps):
                where = structure.paths()[i] or "the root"
                problem = f"{name}: the label at {where} is {label!r}, not one of {list(steps)}"
                raise located(ValueError, problem)
            found += [label] * len(tree.leaves(part, _is_none))
        return found

    def only(label: Hashable, found: list[Any], structure: tree.Structure, full: Any) -> Any:
        leaves = structure.flatten_up_to(full)
        return structure.unflatten(x if own == label else None for x, own in zip(leaves, found))

    def init(params: Any) -> Any:
        found, structure = labels_of(params), tree.structure(params, _is_none)
        return {label: s.init(only(label, found, structure, params)) for label, s in steps.items()}

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        found, structure = labels_of(updates), tree.structure(updates, _is_none)
        results, states = {}, {}
        for label, step in steps.items():
            own = None if params is None else only(label, found, structure, params)
            part = only(label, found, structure, updates)
            part, states[label] = step.update(part, state[label], own)
            results[label] = structure.flatten_up_to(part)
        merged = [results[label][i] if label in steps else None for i, label in enumerate(found)]
        return structure.unflatten(merged), states

    return GradientTransformation(init, update)
