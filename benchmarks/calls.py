"""The calls that sweep.py times, as expressions that NumPy, JAX and funtensor all evaluate.

After " ~ " comes NumPy's spelling, where it has another. `operands` defines the single letters.
"""

import numpy as np

# Rows and columns of a matrix, and the side of a square one.
SIZES = {"tiny": (6, 4, 4), "large": (1000, 500, 300)}


def operands(size, dtype):
    rows, columns, side = SIZES[size]
    rng, shape, count = np.random.default_rng(0), (rows, columns), rows * columns
    root = rng.normal(size=(side, side))
    floats = {
        "x": rng.normal(size=shape),
        "y": rng.normal(size=shape),
        "p": rng.uniform(1.1, 4, shape),
        "u": rng.uniform(0.05, 0.95, shape),
        "v": rng.normal(size=count),
        "w": rng.normal(size=count),
        "r": rng.normal(size=columns),
        "s": np.linspace(-3, 3, columns),  # sorted
        "f": rng.normal(size=5),  # a filter, or coefficients
        "t": rng.normal(size=(count // 4, 3)),  # points in space
        "a": root @ root.T / side + np.eye(side),  # positive definite
        "b": rng.normal(size=(side, side)),
        "c": rng.normal(size=(rows * 4, 4, 4)) + 6 * np.eye(4),  # many small matrices
        "g": rng.normal(size=(2, 8, side // 2, side // 2)),  # images
        "h": rng.normal(size=(8, 8, 2, 2)),  # their filters
    }
    integers = {
        "i": rng.integers(columns, size=shape),
        "j": rng.integers(1, 9, shape),
        "k": rng.integers(rows, size=rows),
        "n": rng.integers(count, size=count),
    }
    return (
        {name: value.astype(dtype) for name, value in floats.items()}
        | {name: value.astype(np.int32) for name, value in integers.items()}
        | {"m": rng.random(shape) < 0.5}
    )


def each(template, names):
    return [template.replace("@", name) for name in names.split()]


def listed(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


ELEMENTWISE = [
    *each("np.@(x)", "abs fabs negative positive sign signbit square reciprocal cbrt conj real"),
    *each("np.@(x)", "imag angle ceil floor rint round trunc modf frexp deg2rad rad2deg sinc"),
    *each("np.@(x)", "exp exp2 expm1 sin cos tan sinh cosh tanh arctan arcsinh nan_to_num"),
    *each("np.@(x)", "isfinite isinf isnan isneginf isposinf isreal iscomplex"),
    *each("np.@(p)", "sqrt log log2 log10 log1p arccosh"),
    *each("np.@(u)", "arcsin arccos arctanh"),
    *each("np.@(x, y)", "add subtract multiply maximum minimum fmax fmin arctan2 hypot copysign"),
    *each("np.@(x, y)", "logaddexp logaddexp2 heaviside nextafter isclose allclose array_equal"),
    *each("np.@(x, y)", "array_equiv equal not_equal less less_equal greater greater_equal"),
    *each("np.@(x, p)", "divide floor_divide remainder fmod divmod"),
    *each("np.@(p, x)", "power float_power"),
    *each("np.@(i, j)", "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm"),
    *each("np.@(i, j)", "floor_divide remainder"),
    *each("np.@(m, x > 0)", "logical_and logical_or logical_xor"),
    *listed("""
        np.logical_not(m); np.invert(i); np.bitwise_count(i); np.power(j, j); np.ldexp(x, j)
        x ** 3; p ** 1.5; x + r; x * y[:, :1]; np.clip(x, -1, 1); np.where(m, x, y)
        np.astype(x, 'int32'); np.astype(x, 'float16'); np.polyval(f, x); np.exp(1j * x)
        np.abs(x + 1j * y); (x + 1j * y) * (y + 1j * x); np.select([m, x > 0], [x, y])
        np.choose(j % 2, [x, y], mode='clip'); np.piecewise(x, [m], [lambda z: 2 * z, 1])
    """),
]

REDUCERS = "sum mean max argmax var cumsum median sort"
REDUCTIONS = [
    *each("np.@(x, axis=None)", REDUCERS),
    *each("np.@(x, axis=0)", f"{REDUCERS} argsort diff flip"),
    *each("np.@(x, axis=1)", f"{REDUCERS} argsort diff flip min argmin std ptp cumulative_sum"),
    *each("np.@(x, axis=1)", "nansum nanmean nanmax nanmin nanargmax nanargmin nanvar nanstd"),
    *each("np.@(x, axis=1)", "nanmedian nancumsum count_nonzero trapezoid gradient unwrap"),
    *each("np.@(1 + x / 64, axis=1)", "prod nanprod cumprod nancumprod cumulative_prod"),
    *each("np.@(x, 0.3, axis=1)", "quantile percentile nanquantile nanpercentile"),
    *each("np.@(t, axis=0)", "sum max cumsum"),
    *each("np.@(t, axis=1)", "sum max argmax cumsum sort"),
    *each("np.@(x, 2, axis=1)[:, 2]", "partition argpartition"),
    *listed("""
        np.any(x > 9, axis=1); np.all(x < 9, axis=0); np.sum(m); np.average(x, 1, p)
        np.argsort(v); np.sort(n); np.lexsort((v, n)); np.searchsorted(s, v); np.digitize(v, s)
        np.interp(v, s, r); np.histogram(v, s); np.histogram(v, 64); np.histogram2d(v, w)
        np.histogramdd(t); np.histogram_bin_edges(v); np.isin(n, k); np.ediff1d(v)
        np.bincount(n, v, length=len(n)) ~ np.bincount(n, v, len(n))
        ops.segment_sum(x, k, len(k)) ~ np.add.at(np.zeros_like(x), k, x)
        ops.segment_max(v, n % 4, 4) ~ np.maximum.at(np.full(4, -np.inf, v.dtype), n % 4, v)
    """),
]

MOVES = [
    *each("np.@(x)", "copy ravel transpose matrix_transpose fliplr flipud rot90 tril triu diag"),
    *each("np.@(x)", "diagonal trace squeeze atleast_1d atleast_2d atleast_3d zeros_like"),
    *each("np.@([x, y])", "concatenate stack hstack vstack dstack column_stack block array"),
    *each("np.@(x, 2)", "split array_split hsplit vsplit tile repeat roll pad expand_dims"),
    *each("np.@(x, 2)", "full_like"),
    *each("np.@(x, 0, 1)", "swapaxes moveaxis"),
    *each("np.pad(x, 2, '@')", "edge reflect wrap"),
    *listed("""
        np.reshape(x, (2, -1)); np.resize(v, len(v) + 5); np.rollaxis(x, 1); np.roll(x, 1, 1)
        np.stack([v, w], 1); np.concatenate([x, y], 1); np.append(v, w); np.unstack(t, axis=1)
        np.dsplit(c, 2); np.transpose(g, (0, 2, 3, 1)); np.broadcast_to(r, x.shape)
        np.broadcast_arrays(x, r); np.meshgrid(r, s); np.diagflat(r); np.vander(v, 4)
        np.delete(x, 1, 1); np.insert(x, 1, 0.0, 1); np.ones_like(x); np.eye(len(x))
        np.tri(len(x)); np.arange(len(v)); np.indices(x.shape); np.tril_indices(len(x))
        np.linspace(0, 1, len(v)); np.logspace(0, 1, len(v)); np.geomspace(1, 2, len(v))
        np.triu_indices(len(x)); np.unravel_index(n, x.shape); np.kaiser(len(v), 5.0)
        np.ravel_multi_index((j, i), x.shape, mode='clip'); np.apply_along_axis(np.sum, 1, x)
        x[::2, ::2]; x[k]; v[n]; x[:, i[0]]; np.take(x, k, 0); np.take_along_axis(x, i, 1)
        x.at[1:-1].set(0) ~ x.copy().__setitem__(slice(1, -1), 0)
        x.at[k].add(y) ~ np.add.at(x.copy(), k, y)
        v.at[n].add(w) ~ np.add.at(v.copy(), n, w)
        v.at[n].max(w) ~ np.maximum.at(v.copy(), n, w)
        np.put(v, n, 1.0, inplace=False) ~ np.put(v.copy(), n, 1.0)
        np.put_along_axis(x, i, 1.0, 1, inplace=False) ~ np.put_along_axis(x.copy(), i, 1.0, 1)
        np.fill_diagonal(x, 0, inplace=False) ~ np.fill_diagonal(x.copy(), 0)
    """),
    *each("np.@(len(v))", "bartlett blackman hamming hanning"),
]

ALGEBRA = [
    *each("np.@(a, b)", "matmul dot inner tensordot vdot vecdot"),
    *each("np.@(v, f)", "convolve correlate polymul polyadd polysub"),
    *each("np.@(v)", "polyder polyint"),
    *each("np.@(b)", "cov corrcoef"),
    *each("np.linalg.@(a)", "cholesky inv pinv slogdet eigvalsh svdvals cond matrix_rank qr"),
    *each("np.linalg.@(c)", "inv det slogdet svdvals"),
    *each("np.linalg.@(x)", "norm vector_norm matrix_norm"),
    *each("np.abs(np.linalg.@(a)[1])", "eigh svd"),
    *each("scipy.linalg.@(a)", "lu lu_factor expm"),
    *each("np.fft.@(x)", "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn"),
    *each("np.fft.@(x)", "rfftn irfftn fftshift ifftshift"),
    *listed("""
        np.matvec(x, r); np.vecmat(y[:, 0], x); np.dot(v, w); np.outer(r, s); x.T @ y; c @ c
        t.T @ t; t @ t[:3]; np.kron(b, c[0]); np.cross(t, t[::-1]); np.einsum('ij,ij->j', x, y)
        np.einsum('bij,bj->bi', c, c[:, 0]); np.convolve(v[:len(v) // 4], r); i.T[:32] @ j
        np.linalg.solve(a, b); np.linalg.solve(c, c.mT); np.linalg.cholesky(c @ c.mT)
        np.linalg.lstsq(a, b)[0]; np.linalg.matrix_power(a, 5); np.linalg.multi_dot([a, b, a[0]])
        np.linalg.tensorinv(a, 1); np.linalg.tensorsolve(a, b[0]); np.linalg.norm(t, axis=1)
        np.abs(np.linalg.eigvals(b)).max(); np.abs(np.linalg.eig(b)[0]).max()
        scipy.linalg.solve_triangular(a, b); scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), b)
        scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b); scipy.linalg.expm_frechet(a, b)
    """),
]

SPECIAL = [
    *each("scipy.special.@(x)", "erf erfc erfcx expit log_expit ndtr log_ndtr gammasgn"),
    *each("scipy.special.@(u)", "erfinv ndtri logit entr"),
    *each("scipy.special.@(p)", "gamma gammaln digamma factorial"),
    *each("scipy.special.@(p, u)", "beta betaln gammainc gammaincc kl_div rel_entr xlogy xlog1py"),
    *each("scipy.special.@(x, axis=0)", "logsumexp softmax log_softmax"),
    *each("scipy.special.@(x, axis=1)", "logsumexp softmax log_softmax"),
    *each("scipy.stats.@.logpdf(u)", "norm cauchy expon laplace logistic uniform"),
    *each("scipy.stats.@.logpdf(u, p)", "gamma t chi2"),
    *listed("""
        scipy.special.betainc(2, 3, u); scipy.special.polygamma(1, p); scipy.stats.norm.cdf(x)
        scipy.special.multigammaln(p, 2); scipy.stats.beta.logpdf(u, p, p)
        scipy.stats.poisson.logpmf(j, p); scipy.stats.multivariate_normal.logpdf(b, a[0], a)
    """),
]

NETWORKS = [
    *each("nn.@(x)", "relu relu6 leaky_relu elu celu selu gelu glu silu mish sigmoid softplus"),
    *each("nn.@(x)", "log_sigmoid hard_sigmoid hard_silu hard_tanh soft_sign squareplus"),
    *each("nn.@(x)", "standardize"),
    *each("lax.@(x, axis=1)", "cummax cummin cumlogsumexp"),
    *each("lax.@(i)", "clz population_count"),
    *listed("""
        nn.gelu(x, approximate=False); nn.softmax(t); nn.one_hot(k, len(r))
        nn.dot_product_attention(g.mT, g, g); lax.rsqrt(p) ~ 1 / np.sqrt(p)
        lax.top_k(x, 3) ~ np.argpartition(x, -3); lax.top_k(v, 3) ~ np.argpartition(v, -3)
        lax.sort_key_val(v, w) ~ w[np.argsort(v, kind='stable')]
        lax.associative_scan(np.add, v) ~ np.cumsum(v)
        lax.dynamic_slice_in_dim(v, k[0], len(v) // 2); lax.dynamic_update_slice(v, r, k[:1])
        lax.pad(x, x[0, 0], [(1, 1, 1), (1, 1, 1)]); lax.conv(g, h, (1, 1), 'SAME')
        lax.conv_transpose(g, h, (2, 2), 'SAME', dimension_numbers=('NCHW', 'OIHW', 'NCHW'))
        lax.reduce_window(g, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), 'VALID')
        lax.reduce_window(g, 0.0, lax.add, (1, 1, 3, 3), (1, 1, 1, 1), 'SAME')
    """),
]

# The results are not compared: most samplers draw other numbers than JAX's.
SAMPLERS = [
    *each("random.@(key, v.shape, v.dtype) ~ rng.@(size=v.shape)", "uniform normal exponential"),
    *each("random.@(key, v.shape, v.dtype) ~ rng.@(size=v.shape)", "gumbel laplace logistic"),
    *each("random.@(key, v.shape)", "bits cauchy rademacher"),
    *each("random.@(key, p[:50]) ~ rng.@(p[:50])", "gamma chisquare poisson"),
    *listed("""
        random.bernoulli(key, u) ~ rng.random(u.shape) < u; random.categorical(key, x)
        random.randint(key, v.shape, 0, 1000) ~ rng.integers(1000, size=v.shape)
        random.permutation(key, v) ~ rng.permutation(v); random.geometric(key, u) ~ rng.geometric(u)
        random.choice(key, v, v.shape) ~ rng.choice(v, v.shape); random.lognormal(key, p, p.shape)
        random.beta(key, p[:50], p[:50]) ~ rng.beta(p[:50], p[:50]); random.loggamma(key, p[:50])
        random.binomial(key, 20, u[:50]) ~ rng.binomial(20, u[:50]); random.dirichlet(key, p[:50])
        random.t(key, 3.0, p[:50].shape) ~ rng.standard_t(3.0, p[:50].shape)
        random.truncated_normal(key, -2, 2, v.shape); random.orthogonal(key, len(a))
        random.multivariate_normal(key, b[0], a, k.shape)
    """),
]

# The shapes of their results depend on the values, so they cannot be jitted.
EAGER_ONLY = [
    *each("np.@(m)", "nonzero flatnonzero argwhere"),
    *each("np.@(n)", "unique unique_all unique_counts unique_inverse trim_zeros"),
    *each("np.@(n, k)", "intersect1d union1d setdiff1d setxor1d"),
    *listed("x[m]; np.extract(m, x); np.compress(m[:, 0], x, 0); np.repeat(x, j[:, 0], 0)"),
]

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "moves": MOVES,
    "algebra": ALGEBRA,
    "special": SPECIAL,
    "networks": NETWORKS,
    "samplers": SAMPLERS,
    "eager-only": EAGER_ONLY,
}
