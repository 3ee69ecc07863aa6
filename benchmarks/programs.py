"""Whole programs from many corners of the field, as a practitioner would write them.

They were written first and timed afterwards, and are never rewritten to suit a library.
"""

import math

import numpy as np
from harness import Case, workload

program = workload("programs")

# Stencils and banded systems.


def five_point(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


@program
def heat_plate(lib, d):
    def step(_, u):
        u = u.at[1:-1, 1:-1].add(0.2 * five_point(u))
        return u.at[0].set(1.0).at[:, -1].set(u[:, -2])

    plate = d.normal(d.batch(512), d.size(512))
    return Case(lib.ft.jit(lambda u: lib.lax.fori_loop(0, 50, step, u)), (plate,))


@program
def wave_inversion_grad(lib, d):
    n, steps = d.size(128), d.batch(100)

    def misfit(speed, source, observed):
        def step(state, amplitude):
            before, u = state
            curvature = lib.np.zeros_like(u).at[1:-1, 1:-1].set(five_point(u))
            after = (2 * u - before + speed**2 * curvature).at[4, n // 2].add(amplitude)
            return (u, after), after[2]

        rest = lib.np.zeros_like(speed)
        return lib.np.sum((lib.lax.scan(step, (rest, rest), source)[1] - observed) ** 2)

    args = 0.5 + d.normal(n, n, std=0.02), d.normal(steps), d.normal(steps, n)
    return Case(lib.ft.jit(lib.ft.grad(misfit)), args)


@program
def implicit_diffusion(lib, d):
    def thomas(lower, diagonal, upper, right):
        def eliminate(previous, row):
            (c, r), (a, b, above, value) = previous, row
            pivot = b - a * c
            row = above / pivot, (value - a * r) / pivot
            return row, row

        def substitute(x, row):
            x = row[1] - row[0] * x
            return x, x

        _, rows = lib.lax.scan(eliminate, (0.0, 0.0), (lower, diagonal, upper, right))
        return lib.lax.scan(substitute, 0.0, rows, reverse=True)[1]

    def column(k, u):
        return lib.lax.fori_loop(0, 10, lambda _, u: thomas(-k, 1 + 2 * k, -k, u), u)

    shape = d.batch(512), d.size(256)
    return Case(lib.ft.jit(lib.ft.vmap(column)), (d.rng.random(shape), d.rng.random(shape)))


# Graphs.


@program
def graph_attention_grad(lib, d):
    nodes, edges, width = d.batch(5000), d.batch(50_000), d.size(32)

    def loss(params, x, senders, receivers, y):
        for w, left, right in params:
            h = x @ w
            score = lib.np.exp(lib.nn.leaky_relu((h @ left)[senders] + (h @ right)[receivers]))
            weight = score / lib.ops.segment_sum(score, receivers, nodes)[receivers]
            x = x + lib.nn.elu(lib.ops.segment_sum(weight[:, None] * h[senders], receivers, nodes))
        return -lib.np.mean(lib.nn.log_softmax(x)[lib.np.arange(nodes), y])

    params = [(*d.dense(width, width), d.normal(width, std=0.1)) for _ in range(2)]
    graph = d.labels(nodes, edges), d.labels(nodes, edges)
    args = params, d.normal(nodes, width), *graph, d.labels(width, nodes)
    return Case(lib.ft.jit(lib.ft.grad(loss)), args)


@program
def pagerank(lib, d):
    nodes, edges = d.batch(50_000), d.batch(400_000)

    def ranks(source, target):
        degree = lib.np.maximum(lib.np.zeros(nodes).at[source].add(1.0), 1.0)

        def step(_, rank):
            flow = lib.np.zeros(nodes).at[target].add((rank / degree)[source])
            return 0.85 * flow + (1 - 0.85 * flow.sum()) / nodes

        return lib.lax.fori_loop(0, 20, step, lib.np.ones(nodes) / nodes)

    return Case(lib.ft.jit(ranks), (d.labels(nodes, edges), d.labels(nodes, edges)))


# Sorting and running sums.


@program
def sliced_wasserstein_grad(lib, d):
    def distance(x, y, directions):
        gap = lib.np.sort(x @ directions, axis=0) - lib.np.sort(y @ directions, axis=0)
        return lib.np.mean(gap**2)

    n, dim = d.batch(2000), d.size(16)
    args = tuple(d.normal(*shape, dtype=float) for shape in [(n, dim), (n, dim), (dim, 64)])
    return Case(lib.ft.jit(lib.ft.value_and_grad(distance)), args)


@program
def cox_regression_grad(lib, d):
    def nll(beta, x, time, event):
        order = lib.np.argsort(-time)
        risk = (x @ beta)[order]
        return -lib.np.sum(event[order] * (risk - lib.np.log(lib.np.cumsum(lib.np.exp(risk)))))

    n, dim = d.batch(100_000), d.size(20)
    beta, x = d.normal(dim, std=0.1, dtype=float), d.normal(n, dim, dtype=float)
    args = beta, x, d.rng.exponential(size=n), d.rng.random(n) < 0.7
    return Case(lib.ft.jit(lib.ft.value_and_grad(nll)), args)


# Monte Carlo.


@program
def asian_option_greeks(lib, d):
    paths, dates = d.batch(20_000), d.size(64)

    def price(market, seed):
        spot, rate, volatility = market
        noise = lib.random.normal(lib.random.key(seed), (paths, dates))
        moves = (rate - volatility**2 / 2) / dates + volatility * noise / math.sqrt(dates)
        average = lib.np.mean(spot * lib.np.exp(lib.np.cumsum(moves, axis=1)), axis=1)
        return lib.np.exp(-rate) * lib.np.mean(lib.np.maximum(average - 100, 0))

    return Case(lib.ft.jit(lib.ft.value_and_grad(price)), (np.array([100, 0.03, 0.2]), 7))


@program
def particle_filter(lib, d):
    n, steps = d.batch(5000), d.size(50)

    def evidence(seed, ys):
        def step(state, y):
            key, x = state
            key, move, pick = lib.random.split(key, 3)
            x = 0.95 * x + 0.3 * lib.random.normal(move, (n,))
            logp = -0.5 * (x + y**2 * lib.np.exp(-x))
            points = (lib.np.arange(n) + lib.random.uniform(pick)) / n
            parents = lib.np.searchsorted(lib.np.cumsum(lib.nn.softmax(logp)), points)
            return (key, x[lib.np.minimum(parents, n - 1)]), lib.nn.logsumexp(logp) - math.log(n)

        return lib.lax.scan(step, (lib.random.key(seed), lib.np.zeros(n)), ys)[1]

    return Case(lib.ft.jit(evidence), (7, d.normal(steps, dtype=float)))


# Kernels and factorisations.


@program
def gaussian_process_grad(lib, d):
    def nll(params, x, y):
        scales, signal, noise = lib.tree.map(lib.np.exp, params)
        r2 = lib.np.sum(((x[:, None] - x[None]) / scales) ** 2, axis=-1)
        factor = lib.np.linalg.cholesky(signal * lib.np.exp(-r2 / 2) + noise * lib.np.eye(len(x)))
        alpha = lib.scipy.linalg.cho_solve((factor, True), y)
        return y @ alpha / 2 + lib.np.sum(lib.np.log(lib.np.diag(factor)))

    n, dim = d.size(500), d.size(6)
    args = (np.zeros(dim), 0.0, -2.0), d.normal(n, dim, dtype=float), d.normal(n, dtype=float)
    return Case(lib.ft.jit(lib.ft.value_and_grad(nll)), args)


@program
def alternating_least_squares(lib, d):
    users, items, rank = d.batch(1000), d.size(400), d.size(12)

    def refit(other, ratings, seen):
        def one(r, mask):
            gram = (other.T * mask) @ other + 0.1 * lib.np.eye(rank, dtype=r.dtype)
            return lib.np.linalg.solve(gram, other.T @ (mask * r))

        return lib.ft.vmap(one)(ratings, seen)

    def sweep(v, ratings, seen):
        u = refit(v, ratings, seen)
        return u, refit(u, ratings.T, seen.T)

    seen = (d.rng.random((users, items)) < 0.2).astype(np.float32)
    return Case(lib.ft.jit(sweep), (d.normal(items, rank), d.normal(users, items), seen))


@program
def sinkhorn(lib, d):
    def cost(x, y):
        c = lib.np.sum((x[:, None] - y[None]) ** 2, axis=-1) / 0.5

        def step(_, potentials):
            f = -lib.nn.logsumexp(potentials[1] - c, axis=1)
            return f, -lib.nn.logsumexp(f[:, None] - c, axis=0)

        start = lib.np.zeros_like(x[:, 0]), lib.np.zeros_like(y[:, 0])
        f, g = lib.lax.fori_loop(0, 20, step, start)
        return lib.np.sum(lib.np.exp(f[:, None] + g - c) * c)

    return Case(lib.ft.jit(cost), (d.normal(d.batch(512), 3), d.normal(d.size(512), 3)))


# Second-order methods and meta-learning.


def network(lib, params, x):
    for w, b in params[:-1]:
        x = lib.np.tanh(x @ w + b)
    return x @ params[-1][0] + params[-1][1]


@program
def newton_logistic(lib, d):
    def loss(w, x, y):
        return lib.np.mean(lib.np.logaddexp(0, -y * (x @ w))) + 1e-3 * w @ w

    def fit(w, x, y):
        for _ in range(4):
            w = w - lib.np.linalg.solve(lib.ft.hessian(loss)(w, x, y), lib.ft.grad(loss)(w, x, y))
        return w

    n, dim = d.batch(10_000), d.size(50)
    args = np.zeros(dim), d.normal(n, dim, dtype=float), np.sign(d.normal(n, dtype=float))
    return Case(lib.ft.jit(fit), args)


@program
def newton_cg_step(lib, d):
    def dot(a, b):
        return sum(lib.tree.leaves(lib.tree.map(lib.np.vdot, a, b)))

    def moved(a, scale, b):
        return lib.tree.map(lambda a, b: a + scale * b, a, b)

    def direction(params, x, y):
        gradient = lib.ft.grad(lambda p: lib.np.mean((network(lib, p, x) - y) ** 2))

        def iterate(_, state):
            step, r, p = state
            curved = moved(lib.ft.jvp(gradient, (params,), (p,))[1], 3.0, p)
            alpha = dot(r, r) / dot(p, curved)
            rest = moved(r, -alpha, curved)
            return moved(step, alpha, p), rest, moved(rest, dot(rest, rest) / dot(r, r), p)

        g = gradient(params)
        return lib.lax.fori_loop(0, 8, iterate, (lib.tree.map(lib.np.zeros_like, g), g, g))[0]

    n, width = d.batch(512), d.size(128)
    params = [d.dense(32, width), d.dense(width, width), d.dense(width, 4)]
    return Case(lib.ft.jit(direction), (params, d.normal(n, 32), d.normal(n, 4)))


@program
def maml_grad(lib, d):
    def error(params, x, y):
        return lib.np.mean((network(lib, params, x) - y) ** 2)

    def adapted_error(params, x, y):
        for _ in range(3):
            grads = lib.ft.grad(error)(params, x[0], y[0])
            params = lib.tree.map(lambda p, g: p - 0.01 * g, params, grads)
        return error(params, x[1], y[1])

    def loss(params, x, y):
        return lib.np.mean(lib.ft.vmap(adapted_error, in_axes=(None, 0, 0))(params, x, y))

    width, x = d.size(40), d.normal(d.batch(32), 2, d.size(20), 1, std=2)
    params = [d.dense(1, width), d.dense(width, width), d.dense(width, 1)]
    return Case(lib.ft.jit(lib.ft.grad(loss)), (params, x, np.sin(x + d.normal(len(x), 1, 1, 1))))


# Long unrolled formulas.


@program
def gravity_field(lib, d):
    degree = 8

    def potential(point, cosines, sines):
        r = lib.np.linalg.norm(point)
        x, y, z = point / r
        total, real, imaginary = 0.0, 1.0, 0.0
        for m in range(degree + 1):
            below, legendre = 0.0, 1.0
            for n in range(m, degree + 1):
                total += legendre * (cosines[n, m] * real + sines[n, m] * imaginary) / r ** (n + 1)
                above = ((2 * n + 1) * z * legendre - (n + m) * below) / (n - m + 1)
                below, legendre = legendre, above
            real, imaginary = real * x - imaginary * y, real * y + imaginary * x
        return total

    pull = lib.ft.vmap(lib.ft.grad(potential), in_axes=(0, None, None))
    cosines, sines = d.normal(2, degree + 1, degree + 1, dtype=float)
    return Case(lib.ft.jit(pull), (4 + d.normal(d.batch(20_000), 3, dtype=float), cosines, sines))


@program
def robot_arm_jacobian(lib, d):
    def tip(angles, links):
        pose = lib.np.eye(4)
        for angle, (length, offset, twist) in zip(angles, links):
            c, s, ct, st = (
                lib.np.cos(angle),
                lib.np.sin(angle),
                lib.np.cos(twist),
                lib.np.sin(twist),
            )
            rows = [[c, -s * ct, s * st, length * c], [s, c * ct, -c * st, length * s]]
            pose = pose @ lib.np.array([*rows, [0, st, ct, offset], [0, 0, 0, 1]])
        return pose[:3, 3]

    jacobians = lib.ft.vmap(lib.ft.jacfwd(tip), in_axes=(0, None))
    args = d.normal(d.batch(4096), 7, dtype=float), d.normal(7, 3, dtype=float)
    return Case(lib.ft.jit(jacobians), args)


# Wide and skinny matmuls, and matrix-vector decoding.


@program
def nonnegative_factorisation(lib, d):
    def factorise(v, w, h):
        def step(_, factors):
            w, h = factors
            h = h * (w.T @ v) / (w.T @ w @ h + 1e-9)
            return w * (v @ h.T) / (w @ (h @ h.T) + 1e-9), h

        return lib.lax.fori_loop(0, 10, step, (w, h))

    rows, columns, rank = d.batch(4000), d.size(500), d.size(8)
    shapes = (rows, columns), (rows, rank), (rank, columns)
    return Case(lib.ft.jit(factorise), tuple(np.abs(d.normal(*shape)) for shape in shapes))


@program
def greedy_decoding(lib, d):
    heads, size, vocab, length = 4, d.size(64), d.size(2048), d.batch(48)
    width = heads * size

    def norm(x):
        return x * lib.lax.rsqrt(lib.np.mean(x * x) + 1e-6)

    def generate(embed, blocks, first):
        def step(state, t):
            token, caches = state
            x, updated = embed[token], []
            for (qkv, out, up, down), (keys, values) in zip(blocks, caches):
                q, k, v = (norm(x) @ qkv).reshape(3, heads, size)
                keys, values = keys.at[t].set(k), values.at[t].set(v)
                scores = lib.np.einsum("hd,shd->hs", q, keys) / math.sqrt(size)
                weights = lib.nn.softmax(lib.np.where(lib.np.arange(length) <= t, scores, -1e9))
                x = x + lib.np.einsum("hs,shd->hd", weights, values).reshape(width) @ out
                x = x + lib.nn.silu(norm(x) @ up) @ down
                updated.append((keys, values))
            logits = embed @ norm(x)
            return (lib.np.argmax(logits).astype(token.dtype), updated), logits.max()

        empty = lib.np.zeros((length, heads, size), embed.dtype)
        return lib.lax.scan(step, (first, [(empty, empty)] * len(blocks)), lib.np.arange(length))[1]

    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    blocks = [[d.dense(*shape)[0] for shape in shapes] for _ in range(2)]
    return Case(lib.ft.jit(generate), (d.normal(vocab, width, std=0.05), blocks, d.labels(vocab)))
