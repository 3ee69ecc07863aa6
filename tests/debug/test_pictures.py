"""DOT, GraphML and formulas."""

import networkx
import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from benchmarks import harness, models
from funtensor import debug, lax
from tests.helpers import noise, refused

AWKWARD = '<b>"]; \\N &lt; é\0\n\\'


def graph_of(*args, **options):
    return networkx.parse_graphml(debug.graphml(*args, **options))


def test_graphml_has_the_operations_and_their_edges():
    graph = graph_of(lambda w, x: {"y": fnp.tanh(x @ w) * 2}, noise(3, 2), noise(3))
    labels = dict(graph.nodes(data="label"))
    assert {(labels[a], labels[b]) for a, b in graph.edges} == {
        ("w", "contract"),
        ("x", "contract"),
        ("contract", "tanh"),
        ("tanh", "multiply 2.0"),
        ("multiply 2.0", "result['y']"),
    }
    assert graph.nodes["n2"]["type"] == "float64[2]"
    assert graph.nodes["n2"]["source"].startswith("test_pictures.py:")


def test_bodies_are_boxes_and_loops_close():
    def f(x):
        x = lax.scan(lambda x, _: (lax.cond(x > 0, fnp.sin, fnp.cos, x), None), x, length=4)[0]
        return lax.while_loop(lambda x: x < 9, ft.checkpoint(fnp.exp), x)

    graph = graph_of(f, 1.0)
    scopes = {data["label"]: data.get("scope") for _, data in graph.nodes(data=True)}
    assert scopes["sin"] == "scan, 4 turns/cond/branch 1" and scopes["exp"] == "while/checkpoint"
    assert sum(len(part) > 1 for part in networkx.strongly_connected_components(graph)) == 2
    assert networkx.is_weakly_connected(graph_of(ft.vmap(ft.grad(f)), noise(2)))


def test_a_real_model_is_drawn_by_lines():
    loss, *args = models.transformer(harness.load("funtensor"), harness.Data(0, 1), batch=2)
    graph = graph_of(loss, *args, by="line")
    assert networkx.is_directed_acyclic_graph(graph)
    assert sum(kind == "forward" for _, kind in graph.nodes(data="kind")) < 50
    picture = debug.draw(loss, *args)
    assert "lib.nn.softmax" in picture.source and hasattr(picture, "_repr_mimebundle_")


def test_names_stay_text():
    f, tree = ft.named_scope(AWKWARD)(lambda tree: -tree[AWKWARD]), {AWKWARD: 1.0}
    assert graph_of(f, tree).nodes["n1"]["scope"] == '<b>"]; \\N &lt; é\\x00\\n\\'
    quoted = r'label="<b>\"]; \\N &amp;lt; é\\x00\\n\\ "'
    assert quoted in debug.draw(f, tree).source
    with refused(ValueError, "not 'scope'"):
        debug.draw(f, tree, by="scope")


def test_a_formula_means_what_the_function_does():
    def f(w, x, y):
        hidden = fnp.tanh(w.T @ x)
        return -((hidden - (y - x)) ** 2) / (y * hidden), (-x) ** y - (x**y) ** x

    args = {"w": noise(3, 3), "x": np.array([1.0, 2, 3]), "y": np.array([3.0, 1, 2])}
    text = debug.formula(f, *args.values())
    assert text.splitlines()[0] == "t1 = tanh(w.T @ x)"
    *lines, last = text.splitlines()
    scope = args | {"tanh": np.tanh}
    exec("\n".join(lines), scope)
    np.testing.assert_allclose(eval(last, scope), f(*map(fnp.asarray, args.values())))
    with refused(ValueError, "no loops"):
        debug.formula(lambda x: lax.while_loop(lambda x: x < 1, fnp.exp, x), 0.0)


def test_a_formula_leaves_out_only_the_broadcasts_that_numpy_implies():
    m, x = noise(2, 3), noise(3)
    assert debug.formula(lambda m, x: m * x + x, m, x) == "m * x + x"
    assert debug.formula(lambda x: fnp.broadcast_to(x, (2, 3)), x).startswith("broadcast(x, ")
    assert debug.formula(ft.grad(fnp.sum), x).startswith("broadcast(1.0, ")
