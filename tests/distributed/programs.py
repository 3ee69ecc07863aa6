"""Programs of one rank, which are also programs of one example under vmap."""

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax

AXIS = "ranks"
ROWS = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, 2.0], [-0.75, 3.0, 1.0]])  # with a tie for pmax


def basics(x):
    tree = {"x": x, "scalar": x[0], "none": x[:0], "view": fnp.outer(x, x + 1).T}
    found = [f(tree, AXIS) for f in (lax.psum, lax.pmean, lax.pmax, lax.pmin, lax.all_gather)]
    tiled = lax.all_gather(tree["view"], AXIS, axis=1, tiled=True)
    return found, tiled, lax.axis_index(AXIS), lax.psum(1, AXIS), lax.psum({}, AXIS)


def dtypes(x):
    narrow = [(x * 40).astype("int8"), (abs(x) * 80).astype("uint8"), x > 0]
    floats = [x.astype("float16"), x.astype("bfloat16"), x.astype("complex64") * 1j]
    spoiled = fnp.where(x == 0.25, np.nan, x)
    values = narrow + floats
    return lax.psum(values, AXIS), lax.all_gather(values, AXIS), lax.pmax(spoiled, AXIS)


def coupled(x):
    total, _unused, count = lax.psum((fnp.sin(x), x * x, 1), AXIS)
    rest = lax.pmax(x, AXIS) * lax.all_gather(x, AXIS)[0] + lax.pmean(x**3, AXIS)
    return (x * total / count + rest).sum() * (1 + lax.axis_index(AXIS))


def scanned(x):
    def turn(carry, weight):
        return fnp.tanh(lax.pmean(carry * x, AXIS)) * weight + x, lax.psum(x[0], AXIS)

    carry, steady = lax.scan(turn, x, fnp.arange(3.0))
    return carry.sum() * steady.sum()


def looped(x):
    """Every rank goes on while any has to."""
    return lax.while_loop(
        lambda y: lax.pmin(abs(y).sum(), AXIS) < 30, lambda y: 2 * y + lax.pmean(y, AXIS), x
    ).sum()


def mapped(x):
    def one(element):
        summed = lax.psum((element, x), AXIS), lax.psum(element, ("inner", AXIS))
        taken = lax.pmin(element, AXIS) > 0  # for some elements only
        branch = lax.cond(taken, lambda: lax.psum(element, AXIS), lambda: -element)
        return summed, branch, lax.all_gather(element, (AXIS, "inner"))

    return ft.vmap(one, axis_name="inner")(x)


@ft.custom_jvp
def squared_total(x):
    return lax.psum(x, AXIS) ** 2


@squared_total.defjvp
def _(primals, tangents):
    total, slope = lax.psum((*primals, *tangents), AXIS)  # a value and a tangent in one message
    return total**2, 2 * total * slope


def derivatives(x):
    functions = coupled, ft.checkpoint(scanned), looped, lambda x: squared_total(x) @ x
    return [ft.value_and_grad(f)(x) for f in functions], ft.hessian(coupled)(x)


def everything(x):
    return [f(x) for f in (basics, dtypes, mapped, derivatives)]


def loader(axis_name):
    """23 examples in batches of 7, which divide evenly among neither 2 nor 3 ranks."""
    return ft.data.Loader(
        fnp.arange(23.0), 7, key=ft.random.key(1), last="pad", axis_name=axis_name
    )


def private(noise_multiplier=1.5, shift=0.0):
    """DP-SGD on seeded bytes, and a list of how many it asked for."""
    rng, drawn = np.random.default_rng(0), []
    data = np.random.default_rng(1).standard_normal((50, 3)) + shift

    def random_bytes(count):
        drawn.append(count)
        return rng.bytes(count)

    return drawn, ft.privacy.DPSGD(
        lambda params, x: fnp.tanh(params["w"] @ x),
        (data,),
        batch_size=11,
        clip_norm=0.5,
        noise_multiplier=noise_multiplier,
        piece_size=4,
        random_bytes=random_bytes,
    )
