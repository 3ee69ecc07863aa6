"""Steps that remember something about each element. `g` is the incoming update."""

from collections.abc import Callable
from typing import Any, NamedTuple

from funtensor import numpy as fnp
from funtensor import tree
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.arguments import widened
from funtensor.optim import settings
from funtensor.optim.base import GradientTransformation, each, filled, needed, no_steps

Rule = Callable[..., tuple[Array, ...]]


class Moments(NamedTuple):
    """How many updates there have been, and trees like the parameters, by name."""

    count: Array  # type: ignore[assignment]
    moments: dict[str, Any]


def _remembering(name: str, rule_at: Callable[[Any], Rule], **start: Any) -> GradientTransformation:
    """A step with a tree for each of `start`. `rule_at(t)` is the rule of update t = 1, 2, ..."""

    def init(params: Any) -> Moments:
        return Moments(no_steps(), {slot: filled(params, value) for slot, value in start.items()})

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if not isinstance(state, Moments) or state.moments.keys() != start.keys():
            raise located(TypeError, f"{name}: the state is not from this optimizer's init")
        count = state.count + 1
        rule = rule_at(settings.scalar(name, "the count", count))
        updates, *new = each(name, rule, updates, *[state.moments[slot] for slot in start])
        return updates, Moments(count, dict(zip(start, new)))

    return GradientTransformation(init, update)


def _blend(decay: Any, old: Array, new: Array) -> Array:
    blended: Array = decay * old + (1 - decay) * new
    return blended


def trace(
    decay: ArrayLike, nesterov: bool = False, *, dampening: ArrayLike = 0.0
) -> GradientTransformation:
    """Momentum: `m = decay * m + (1 - dampening) * g`, starting from the first `g` itself.

    The update is `m`, or `g + decay * m` with `nesterov`.
    """
    rate = settings.size("trace", "the momentum", decay)
    damped = settings.share("trace", "dampening", dampening)
    if nesterov and not settings.is_off(damped):
        raise located(ValueError, "trace: Nesterov momentum takes no dampening")

    def rule_at(t: Array) -> Rule:
        weight = None if settings.is_off(damped) else 1 - damped * fnp.minimum(t - 1, 1)

        def rule(g: Array, m: Array) -> tuple[Array, ...]:
            m = rate * m + (g if weight is None else weight * g)
            return g + rate * m if nesterov else m, m

        return rule

    return _remembering("trace", rule_at, trace=0)


def scale_by_adam(
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    *,
    amsgrad: bool = False,
) -> GradientTransformation:
    """`mu / (sqrt(nu + eps_root) + eps)`, for running means of `g` and `g**2` corrected for bias.

    With `amsgrad`, `nu` gives way to its largest value so far, taken before the correction.
    """
    name = "adam"
    first, second = settings.fraction(name, "b1", b1), settings.fraction(name, "b2", b2)
    outer, inner = settings.size(name, "eps", eps), settings.size(name, "eps_root", eps_root)

    def rule_at(t: Array) -> Rule:
        # Corrections are factors, so that an element costs one division and one root.
        mean_factor, square_bias = 1 / (1 - first**t), 1 - second**t
        root_factor = 1 / fnp.sqrt(square_bias)

        def rule(g: Array, mu: Array, nu: Array, *peak: Array) -> tuple[Array, ...]:
            mu, nu = _blend(first, mu, g), _blend(second, nu, g * g)
            peak = tuple(fnp.maximum(old, nu) for old in peak)
            square = peak[0] if peak else nu
            root = fnp.sqrt(square if settings.is_off(inner) else square + inner * square_bias)
            return mean_factor * mu / (root_factor * root + outer), mu, nu, *peak

        return rule

    return _remembering(name, rule_at, mu=0, nu=0, **({"nu_max": 0} if amsgrad else {}))


def scale_by_adamax(
    b1: ArrayLike = 0.9, b2: ArrayLike = 0.999, eps: ArrayLike = 1e-8
) -> GradientTransformation:
    """`mu / nu`: Adam's corrected mean over `nu = max(b2 * nu, |g| + eps)`."""
    name = "adamax"
    first, second = settings.fraction(name, "b1", b1), settings.fraction(name, "b2", b2)
    floor = settings.size(name, "eps", eps)

    def rule_at(t: Array) -> Rule:
        mean_factor = 1 / (1 - first**t)

        def rule(g: Array, mu: Array, nu: Array) -> tuple[Array, ...]:
            mu, nu = _blend(first, mu, g), fnp.maximum(second * nu, abs(g) + floor)
            return mean_factor * mu / nu, mu, nu

        return rule

    return _remembering(name, rule_at, mu=0, nu=0)


def scale_by_adadelta(rho: ArrayLike = 0.9, eps: ArrayLike = 1e-6) -> GradientTransformation:
    """`g * sqrt(e_x + eps) / sqrt(e_g + eps)`: running mean squares of the results and of `g`."""
    decay, floor = settings.share("adadelta", "rho", rho), settings.size("adadelta", "eps", eps)

    def rule(g: Array, e_g: Array, e_x: Array) -> tuple[Array, ...]:
        e_g = _blend(decay, e_g, g * g)
        delta = fnp.sqrt(e_x + floor) / fnp.sqrt(e_g + floor) * g
        return delta, e_g, _blend(decay, e_x, delta * delta)

    return _remembering("adadelta", lambda t: rule, e_g=0, e_x=0)


def scale_by_rss(
    initial_accumulator_value: ArrayLike = 0.0, eps: ArrayLike = 1e-10
) -> GradientTransformation:
    """`g / (sqrt(s) + eps)`, where `s` sums all the squares of `g` so far."""
    start = settings.size("adagrad", "initial_accumulator_value", initial_accumulator_value)
    floor = settings.size("adagrad", "eps", eps)

    def rule(g: Array, total: Array) -> tuple[Array, ...]:
        total = total + g * g
        return g / (fnp.sqrt(total) + floor), total

    return _remembering("adagrad", lambda t: rule, sum_of_squares=start)


def scale_by_rms(
    decay: ArrayLike = 0.99, eps: ArrayLike = 1e-8, *, centered: bool = False
) -> GradientTransformation:
    """`g / (sqrt(nu) + eps)` for a running mean `nu` of `g**2`, or the variance if `centered`."""
    rate, floor = settings.share("rmsprop", "decay", decay), settings.size("rmsprop", "eps", eps)

    def rule(g: Array, nu: Array, *mean: Array) -> tuple[Array, ...]:
        nu, mean = _blend(rate, nu, g * g), tuple(_blend(rate, mu, g) for mu in mean)
        # Under a steady gradient the variance rounds to either side of zero.
        spread = fnp.maximum(nu - mean[0] * mean[0], 0) if mean else nu
        return g / (fnp.sqrt(spread) + floor), nu, *mean

    return _remembering("rmsprop", lambda t: rule, nu=0, **({"mu": 0} if centered else {}))


def scale_by_rprop(
    learning_rate: ArrayLike,
    eta_minus: ArrayLike = 0.5,
    eta_plus: ArrayLike = 1.2,
    min_step_size: ArrayLike = 1e-6,
    max_step_size: ArrayLike = 50.0,
) -> GradientTransformation:
    """`sign(g)` times a step size, which starts at `learning_rate` and grows while the sign holds.

    When the sign flips, the size shrinks and the element rests for one update.
    """
    name = "rprop"
    start = settings.size(name, "learning_rate", learning_rate)
    shrink = settings.fraction(name, "eta_minus", eta_minus)
    grow = settings.growth(name, "eta_plus", eta_plus)
    least = settings.size(name, "min_step_size", min_step_size)
    most = settings.bound(name, "max_step_size", max_step_size)
    settings.bound(name, "max_step_size - min_step_size", most - least)

    def rule(g: Array, size: Array, previous: Array) -> tuple[Array, ...]:
        sign = fnp.sign(g)
        turn = sign * previous  # of signs, since the product of two small gradients underflows
        size = fnp.where(turn > 0, grow * size, fnp.where(turn < 0, shrink * size, size))
        size, sign = fnp.clip(size, least, most), fnp.where(turn < 0, 0, sign)
        return sign * size, size, sign

    return _remembering(name, lambda t: rule, step_size=start, sign=0)


class AverageState(NamedTuple):
    count: Array  # type: ignore[assignment]
    average: Any


def average_params(start: ArrayLike = 0) -> GradientTransformation:
    """Keep the mean of the parameters that the updates lead to, leaving out the first `start`.

    It changes no update, and goes last in a chain. `averaged_params` reads the mean.
    """
    name = "average_params"
    skipped = settings.bound(name, "start", start)

    def init(params: Any) -> AverageState:
        return AverageState(no_steps(), tree.map(lambda p: widened(fnp.array(p)), params))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = state.count + 1
        weight = 1 / fnp.maximum(settings.scalar(name, "the count", count) - skipped, 1)

        def rule(u: Array, mean: Array, p: Array) -> tuple[Array, ...]:
            return u, fnp.where(weight == 1, p + u, mean + weight * (p + u - mean))

        average = each(name, rule, updates, state.average, needed("averaging", params))[1]
        return updates, AverageState(count, average)

    return GradientTransformation(init, update)


def averaged_params(state: Any) -> Any:
    """The mean of the parameters, from the state of `asgd` or a chain with `average_params`."""
    parts = tree.leaves(state, lambda part: isinstance(part, AverageState))
    found = [part.average for part in parts if isinstance(part, AverageState)]
    if len(found) != 1:
        raise located(ValueError, f"averaged_params: the state holds {len(found)} averages, not 1")
    return found[0]
