"""Taking trees apart and putting them together, their paths, and registered types."""

import dataclasses
import operator
from collections import OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import funtensor as ft
from funtensor import tree, tree_util
from funtensor.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey
from tests.helpers import same

Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    bias: object = None
    name: str = dataclasses.field(default="dense", metadata={"static": True})


@tree.register_pytree_node_class
class Box:
    def __init__(self, content, label):
        self.content, self.label = content, label

    def tree_flatten(self):
        return [self.content], self.label

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls(*children, label)


trees = st.recursive(
    st.integers() | st.none(),
    lambda children: st.one_of(
        st.lists(children, max_size=3),
        st.lists(children, max_size=3).map(tuple),
        st.dictionaries(st.sampled_from("abc"), children),
        st.dictionaries(st.integers(0, 3), children).map(OrderedDict),
        st.builds(Pair, children, children),
        st.builds(Layer, children, children),
    ),
    max_leaves=10,
)


def follow(node, path):
    for key in path:
        match key:
            case GetAttrKey(name):
                node = getattr(node, name)
            case DictKey(index) | SequenceKey(index):
                node = node[index]
    return node


@given(trees)
def test_a_tree_comes_back_whole(value):
    leaves, structure = tree.flatten(value)
    rebuilt = tree.unflatten(structure, leaves)
    assert rebuilt == value
    assert structure.num_leaves == len(leaves)
    assert {tree.structure(rebuilt), tree.structure(tree.map(str, value))} == {structure}
    assert structure.flatten_up_to(value) == leaves


@given(trees)
def test_paths_lead_to_their_leaves(value):
    pairs, structure = tree.flatten_with_path(value)
    assert [leaf for _, leaf in pairs] == tree.leaves(value)
    assert [follow(value, path) for path, _ in pairs] == tree.leaves(value)
    assert [tree.keystr(path) for path, _ in pairs] == structure.paths()
    assert tree.map_with_path(lambda path, x, y: follow(value, path) + x - y, value, value) == value


def test_the_order_of_leaves():
    assert tree.leaves({"b": 1, "a": (2, None, [3])}) == [2, 3, 1]
    assert tree.leaves(OrderedDict(b=1, a=2)) == [1, 2]


@pytest.mark.parametrize("leaf", ["text", b"bytes", {1, 2}, np.ones(2), len, range(3), Layer])
def test_anything_else_is_a_leaf(leaf):
    (found,) = tree.leaves(leaf)
    assert found is leaf


def test_structures_tell_containers_and_static_data_apart():
    values = [[0, 0], (0, 0), Pair(0, 0), {"a": 0}, {"b": 0}, Layer(0), Layer(0, name="x"), None, 0]
    assert len(set(map(tree.structure, values))) == len(values)
    assert repr(tree.structure({"a": (0,), "b": [None]})) == "Structure({'a': (*,), 'b': [None]})"


def test_a_defaultdict_keeps_its_factory():
    mapped = tree.map(operator.neg, defaultdict(list, a=1))
    assert (mapped["a"], mapped["missing"]) == (-1, [])


def test_is_leaf_stops_the_walk():
    value = {"a": [1, 2], "b": None}
    assert tree.map(len, value, is_leaf=lambda x: isinstance(x, list)) == {"a": 2, "b": None}
    assert tree.leaves_with_path(value, lambda x: x is None)[-1] == ((DictKey("b"),), None)


def test_later_trees_of_a_map_may_be_deeper():
    assert tree.map(lambda n, part: n * part, [2, 1], [[0], (5,)]) == [[0, 0], (5,)]


def test_reduce_all_broadcast_and_transpose():
    assert tree.reduce(operator.sub, {"a": 5, "b": [1, 2]}) == 2
    assert tree.reduce(operator.sub, None, 7) == 7
    assert (tree.all([1, {"a": True}]), tree.all([1, (0,)])) == (True, False)
    assert tree.broadcast((1, 2), ([0, 0], {"a": 0})) == ([1, 1], {"a": 2})
    outer, inner = tree.structure([0, 0]), tree.structure(Pair(0, 0))
    assert tree.transpose(outer, inner, [Pair(1, 2), Pair(3, 4)]) == Pair([1, 3], [2, 4])


@pytest.mark.parametrize(
    "other, message",
    [
        ({"w": [0, Pair(0, [0])], "x": 0}, "at the root"),
        ({"w": (0, Pair(0, [0]))}, r"at \['w'\]: expected \[\*, Pair"),
        ({"w": [0, Pair(0, [0, 0])]}, r"at \['w'\]\[1\].second: expected \[\*\], found \[\*, \*\]"),
        ({"w": [0, None]}, "found None"),
    ],
)
def test_a_mismatch_is_named_by_its_path(other, message):
    with pytest.raises(ValueError, match=message):
        tree.map(operator.add, {"w": [0, Pair(0, [0])]}, other)


def test_bad_trees_and_registrations_are_refused():
    with pytest.raises(TypeError, match="keys that can be sorted"):
        tree.flatten({1: 0, "a": 0})
    with pytest.raises(ValueError, match="takes 2 leaves, not 1"):
        tree.structure([0, 0]).unflatten([1])
    with pytest.raises(ValueError, match="Box is already registered"):
        tree.register_pytree_node_class(Box)
    with pytest.raises(ValueError, match="must name each field"):
        tree.register_dataclass(Layer, ["weight"], ["name"])


def test_rebuilding_a_dataclass_does_not_run_its_constructor():
    @dataclasses.dataclass
    class Scaled:
        value: float

        def __post_init__(self):
            self.value *= 10

    assert float(ft.grad(lambda s: 2 * s.value)(Scaled(1.0)).value) == 2


def test_a_type_may_be_registered_after_it_was_first_met():
    @dataclasses.dataclass
    class Model:
        weight: float
        depth: int

    assert tree.leaves(Model(1.0, 2)) == [1.0, 2]
    tree.register_dataclass(Model, data_fields=["weight"], meta_fields=["depth"])
    assert tree.map(operator.neg, Model(1.0, 2)) == Model(-1.0, 2)


def test_registered_types_pass_through_transforms(run):
    def loss(box):
        return box.content.weight ** len(box.label)

    found = run(ft.vmap(ft.grad(loss)))(Box(Layer(np.array([1.0, 2.0]), name="top"), "abc"))
    assert (found.label, found.content.name, found.content.bias) == ("abc", "top", None)
    same(found.content.weight, [3, 12])
    assert tree.leaves_with_path(Box(5, "")) == [((FlattenedIndexKey(0),), 5)]


def test_a_type_may_name_its_children():
    @tree_util.register_pytree_with_keys_class
    class Named:
        def __init__(self, **children):
            self.children = children

        def tree_flatten_with_keys(self):
            return [(GetAttrKey(k), v) for k, v in self.children.items()], tuple(self.children)

        @classmethod
        def tree_unflatten(cls, names, children):
            return cls(**dict(zip(names, children)))

    paths = tree_util.tree_map_with_path(lambda path, _: tree.keystr(path), Named(z=[1], a=2))
    assert paths.children == {"z": [".z[0]"], "a": ".a"}


def test_static_types_and_partials_are_arguments_of_jit():
    @tree_util.register_static
    class Mode(str):
        pass

    apply = ft.jit(lambda f, mode, x: f(x) * len(mode))
    for factor in (2.0, 3.0, 4.0):
        same(apply(tree_util.Partial(operator.mul, factor), Mode("ab"), 5.0), 10 * factor)
    same(apply(tree_util.Partial(operator.add, 4.0), Mode("abc"), 5.0), 27)
