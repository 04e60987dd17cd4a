"""Lines of code in each library's own spelling, and the operands that their names stand for."""

import contextlib
import importlib
import math

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spla

import sparsec


def operands():
    random = np.random.default_rng(0)
    a, b = random.integers(-4, 5, (2, 6, 4)) * (random.random((2, 6, 4)) < 0.5) / 2
    a[3], a[:, 2] = 0, 0
    upper = np.triu(random.integers(0, 3, (6, 6)), 1) + np.eye(6, k=1)
    dense = {"d": (6, 4), "x": (4, 3), "y": (6, 3), "u": 6, "v": 4, "w": 8, "e": (8, 3), "t": (2, 6, 4)}
    # The dense values are distinct, so that no ranking has ties.
    return {
        "a": sp.csr_array(a),
        "b": sp.csr_array(b),
        "g": sp.csr_array(upper + upper.T),
        **{name: (random.permutation(np.prod(shape)).reshape(shape) - 2.75) / 8 for name, shape in dense.items()},
        "rows": np.array([0, 4, 4, 1, 3, 0, 2, 4]),
        "cols": np.array([1, 3, 3, 0, 2, 2, 1, 0]),
    }


def _to_torch(array, layout):
    tensor = importlib.import_module("torch").from_numpy(array.toarray() if sp.issparse(array) else array)
    return getattr(tensor, f"to_sparse_{layout}")() if sp.issparse(array) else tensor


def _to_jax(array):
    if sp.issparse(array):
        return importlib.import_module("jax.experimental.sparse").BCOO.from_scipy_sparse(array)
    return importlib.import_module("jax.numpy").asarray(array)


def _to_pydata(array):
    return importlib.import_module("sparse").COO.from_scipy_sparse(array) if sp.issparse(array) else array


# For each library, the modules that its lines use, and how to convert an operand.
_TORCH = {"torch": "torch", "F": "torch.nn.functional"}
LIBRARIES = {
    "numpy": ({}, lambda array: array),
    "scipy": ({}, lambda array: array),
    "matrix": ({}, lambda array: sp.csr_matrix(array) if sp.issparse(array) else array),
    "torch": (_TORCH, lambda array: _to_torch(array, "csr")),
    "torch-coo": (_TORCH, lambda array: _to_torch(array, "coo")),
    "jax": ({"jax": "jax", "jnp": "jax.numpy"}, _to_jax),
    "pydata": ({"sparse": "sparse"}, _to_pydata),
}


def program(library, text, need=importlib.import_module):
    """The function whose statements, separated by semicolons, are `text` and which returns the last; and its arguments."""
    modules, convert = LIBRARIES[library]
    scope = {"np": np, "sp": sp, "spla": spla, "sparsec": sparsec, "__name__": "line"}
    scope |= {name: need(module) for name, module in modules.items()}
    *statements, result = text.split("; ")
    code = compile(text, "<line>", "exec")
    used = {*code.co_names, *(name for inner in code.co_consts for name in getattr(inner, "co_names", ()))}
    values = {name: convert(value) for name, value in operands().items() if name in used}
    exec(f"def line({', '.join(values)}): {'; '.join([*statements, f'return {result}'])}", scope)  # noqa: S102
    return scope["line"], list(values.values())


def _lines(text):
    return text.strip().splitlines()


LINES = {
    "numpy": _lines("""
u[::-1] - u, u[1:] - u[:-1], d[1:5:2, ::-2], d[4:2], d[-1:, :1], t[..., 1:3], d[None, 2:, 1]
d[rows, 1:], t[1:, rows, cols], d[1::2, cols]
u[u > 0], d[u > 0], d[:, v > 0], d[d > 0.5], t[:, d > 1]
u[u > 0] * y[u > 0, 0], u[u > 0].mean(), d[u > 0].max(axis=0), u[u > 9].sum(), u[u > 0].var()
np.nonzero(d > 1), np.where(u > 0), np.flatnonzero(d > 1), np.compress(u > 0, d, axis=0)
d.reshape(3, -1), d.T.ravel(), t.flatten(), np.reshape(u, (-1, 1)), u[:, None].reshape(1, 6), u.sum().reshape(1)
np.squeeze(d[:1]), np.moveaxis(t, 0, -1), np.broadcast_to(v, (2, 4)), np.atleast_2d(u), np.size(d)
np.concatenate([u, v, [1.0]]), np.concatenate([d, y], axis=1), np.concatenate([rows, u], axis=None)
np.stack([u, 2 * u], axis=-1), np.vstack([d, v]), np.hstack([u, 1.0]), np.column_stack([u, y])
np.array([u.sum(), v.max()]), np.asarray(u, dtype=np.float32), np.array([u, u])
np.split(u, 3), np.split(d, [1, 3], axis=1), np.flip(d), np.roll(u, 2), np.roll(d, -1), np.diff(d, 2, axis=0)
np.repeat(u, 2), d.repeat(2, axis=1), np.tile(v, (2, 2)), np.pad(d, ((1, 0), (0, 2)), constant_values=3)
np.kron(x, v), np.kron(u, v), np.tril(d, -1), np.triu(t), np.diag(u, 1), np.diag(d, -1), t.diagonal(1, 1, 2), d.trace()
d.argmax(), d.argmin(axis=0), np.argmax(t, axis=1, keepdims=True), (d > 1).argmax(axis=1), u[:, None].argmax(axis=1)
u.cumsum(), np.cumsum(d), np.cumsum(d > 1, axis=1), np.add.accumulate(d), rows.astype(np.int8).cumsum()
np.take_along_axis(d, d.argmax(axis=1)[:, None], 1), np.take(d, rows), np.bincount(rows, w, 6), np.bincount(rows, minlength=7)
d.var(), d.std(axis=0, ddof=1), np.var(rows), np.ptp(d, axis=1), np.average(d, 0, u + 1), np.count_nonzero(d > 1)
np.linalg.norm(d), np.linalg.norm(u, 1), np.linalg.norm(d, np.inf), np.linalg.norm(d, 3, axis=0), np.linalg.norm(rows, 0)
np.vdot(u + 1j, u), np.inner(d, v), np.outer(x, v), np.multiply.outer(u, v), np.isclose(u, u + 1e-9 * (u > 0))
np.nansum(np.log(u)), np.nan_to_num(np.log(u * (u > 0.1))), np.zeros_like(u) + 1, np.full_like(rows, 2.5), np.ones_like(d).sum()
np.append(u, 1), np.flipud(d), np.array_split(u, 4), np.dstack([d, d]), np.linalg.multi_dot([d, x, x.T]), np.trapezoid(u)
z = u.copy(); z[rows] = w; z[1::2] *= 2; z, z.sum()
z = d.copy(); z[rows, 1:] = e; z[0, ::-1] = v; z[:, cols[:2]] = 7; z
z = d.copy(); z[rows[:, None], cols[:3]] = e; z + 1
z = u.copy(); z[u > 0] += 1; z[u < 0] = y[u < 0, 0]; z
z = np.zeros((6, 3)); np.add.at(z, rows, e); np.minimum.at(z[:, 0], rows, w); z
z = np.full(6, -np.inf); np.maximum.at(z, rows, w); z
z = np.empty(7); z[0] = 0; z[1:] = u; z, np.arange(10)[rows]
z = (2 * d).reshape(-1); z += 1; z[2:4] = 0; z
"""),
    "scipy": _lines("""
a[1:5], a[:, 1:], a[::-2, ::3], a[2:2], a[4, 1:], a[u > 0], a[:, v > 0], a[1:, cols], (a > 0)[1:4]
a.reshape(3, 8), a.reshape((-1, 1)), a.T.reshape(2, -1), (a - b).reshape(4, 6)
sp.vstack([a, b - a]), sp.hstack([a, y]), sp.block_array([[g, a], [None, b.T @ b]]), sp.block_diag([a, g], format="csc")
sp.kron(a, b, format="csr"), sp.tril(a > 0), sp.triu(g, 2), sp.tril(d), sp.kron(sp.eye_array(2), a, format="coo")
a.diagonal(), a.diagonal(-3), g.trace(1), (a.T @ a).diagonal(), a.diagonal(9)
sp.diags_array(u) @ a, sp.diags_array([u, u[1:]], offsets=[0, -1], format="csr"), sp.eye_array(6) - g
sp.coo_array((w, (rows, cols)), shape=(6, 4)).tocsr(), sp.csr_array((np.ones(8), (rows, cols)), shape=(6, 4)) @ x
sp.csr_array(d * (d > 1)), sp.csc_array(a), sp.csr_array(a, dtype=np.float32), a.tocoo(), a.T.tocsr(), a.asformat("csc")
a.argmax(axis=1), a.argmin(axis=0), a.argmax(), a.count_nonzero(), a.count_nonzero(axis=0), a.nonzero(), sp.find(b)
spla.norm(a), spla.norm(a, 1), spla.norm(a, axis=1), a.expm1(), abs(a).sqrt(), a.sign(), a.floor()
spla.spsolve_triangular((sp.triu(g) + sp.diags_array(u + 1)).tocsr(), y, lower=False)
z = g @ g; z.setdiag(u); z.setdiag(0, -1); z
z = a.copy(); z.data = np.exp(z.data); z.data[z.data > 2] = 0; z.data *= u[0]; z
z = a.copy(); z.data[:] = 1; z.sum_duplicates(); z, a.data.max(), a.data[a.data > 0].mean(), np.sum(abs(a.data))
z = a.copy(); z.data *= v[z.indices]; z.data /= np.repeat(u, np.diff(z.indptr)); z, z.data.size, np.bincount(z.indices, minlength=4), np.diff(a.tocsc().indptr)
z = a.tocoo(); sp.coo_array((u[z.row] * z.data + (z.row == z.col), (z.col, z.row)), shape=(4, 6))
sp.csr_array((1 / a.data, a.indices, a.indptr), shape=a.shape), type(a) is sp.csr_array, isinstance(a, sp.csr_array)
"""),
    "matrix": _lines("""
a[1:5], a[2], a[:, 1], a.getrow(1), a.getcol(3), a.getnnz(axis=1), a.argmax(axis=1), a.diagonal(), sp.vstack([a, b])
a.sum(axis=1).A1, np.asarray(a.mean(axis=0)).ravel(), np.array(a.sum(1)).flatten(), a.sum(0).flatten(), sp.diags(u) @ a
"""),
    "torch": _lines("""
torch.sparse.mm(a, x), torch.sparse.mm(a, x, "mean"), torch.sparse.mm(a, x, "amin"), torch.mv(a, v), torch.addmm(y, a, x, alpha=2)
torch.sparse.sampled_addmm(a, y, x.T, beta=0.5), d.sparse_mask(a), a.to_sparse_coo(), d.relu().to_sparse_csr(), a.relu()
F.gelu(d), F.gelu(d, approximate="tanh"), F.silu(d), F.elu(d), F.leaky_relu(d, 0.2), F.softplus(d), d.sigmoid(), F.hardtanh(d)
d.softmax(1), F.log_softmax(t, 0), d.logsumexp(0), F.normalize(d), F.layer_norm(t, (4,), v, v), F.rms_norm(d, (4,))
F.batch_norm(d, v, v.abs()), F.dropout(d, training=False), F.linear(t, x.T, u[:3]), F.cosine_similarity(d, d.flip(0))
F.mse_loss(d, t[0]), F.cross_entropy(e, cols % 3), F.binary_cross_entropy_with_logits(u, (u > 0).double()), F.l1_loss(u, -u)
d.view(3, -1), d.t().reshape(-1), t.flatten(1), d[:, 1:3], d.unsqueeze(0).squeeze(), v.expand(2, -1), v.repeat(2, 2)
torch.cat([d, y], 1), torch.stack([u, u], 1), d.chunk(2), d.split([1, 3], 1), d.unbind(1), d.narrow(0, 1, 2), F.pad(d, (1, -1))
d.tril(), d.triu(1), d.diagonal(), torch.diag(v), d.roll(1, 0), d.cumsum(1), d.argmax(1), d.argmin(), d.max(0), d.min(1, True)
d.topk(2), d.topk(3, 0, largest=False), d.var(), d.std(1), d.var(0, unbiased=False), d.norm(), torch.linalg.norm(d, dim=1)
torch.where(d > 1, d, 0), d.masked_fill(d > 1, -9), d.clamp(min=v), d.div(0.3, rounding_mode="trunc"), d.square().rsqrt(), 2 - d
torch.einsum("bij,jk->bik", t, x), torch.outer(u, v), torch.bmm(t, t.mT), torch.addcmul(d, d, d), torch.lerp(u, 2 * u, 0.25)
d.index_select(1, cols), d.gather(1, cols.view(4, 2)), F.embedding(rows.view(2, 4), d), d[u > 0], d.take_along_dim(rows[:4][None], 0)
y.index_add(0, rows, e), y.scatter_add(0, rows[:, None].expand(-1, 3), e), u.scatter_reduce(0, rows, w, "amin"), u.index_fill(0, rows, 2)
u.scatter_reduce(0, rows, w, "mean", include_self=False), u.scatter(0, rows[:2], w), u.index_put((rows,), w, accumulate=True)
F.embedding_bag(rows, y, torch.tensor([0, 0, 5]), mode="max"), F.embedding_bag(rows.view(2, 4), y, mode="sum")
F.scaled_dot_product_attention(t[None], t[None], t[None]), F.scaled_dot_product_attention(t, t, t, is_causal=True)
z = torch.zeros(6, 3, dtype=e.dtype); z.index_add_(0, rows, e); z.relu_(); z[1:3] = 1; z.masked_fill_(y > 1, 5); z
z = (a @ x).view(-1); z += 1; F.relu(z, inplace=True); z, torch.ones_like(d), d.new_full((2,), 3), d.to("cpu", torch.float32), d.detach()
"""),
    "torch-coo": _lines("""
torch.sparse.softmax(a, 1), torch.sparse.log_softmax(a, 0), torch.sparse.sum(a), torch.sparse.sum(a, 0), a.index_select(0, rows)
torch.sparse.mm(a, b.t()), torch.sparse.addmm(y, a, x), torch.cat([a, b]), (a * b).coalesce(), a.to_sparse_csr(), a.narrow_copy(0, 1, 3)
a.values(), a.indices()[1], a._nnz(), F.gelu(a.values()).sum(), torch.where(u > 0), d.masked_select(d > 1).sigmoid()
i, j = a.indices(); torch.sparse_coo_tensor(a.indices(), u[i] * a.values().exp() * v[j], a.shape), torch.bincount(rows, w, 6)
torch.sparse_coo_tensor(torch.stack([rows, cols]), w, (6, 4), check_invariants=True).coalesce()
"""),
    "jax": _lines("""
jax.nn.relu(a @ x), jax.nn.gelu(d), jax.nn.softmax(d), jax.nn.sigmoid(d), jax.nn.logsumexp(d, 0), jax.nn.one_hot(cols, 4)
jnp.concatenate([d, y], 1), jnp.stack([u, u]), d.reshape(-1), d[1:5:2, ::-1], jnp.pad(u, 1), jnp.tril(d), jnp.split(u, 2), jnp.tile(v, 2)
jnp.where(d > 1, d, 0), jnp.clip(d, 0, 1), jnp.round(4 * d), rows // -3, rows % 3, jnp.linalg.norm(d, axis=1), d.var(0), jnp.cumsum(d, 1)
jnp.einsum("bij,jk->bki", t, x), d.argmax(1), jax.lax.top_k(d, 2), jnp.diag(d), jax.vmap(jnp.dot, (0, None))(d, v)
jnp.take(d, 2 * rows - 1, axis=0), jnp.take_along_axis(d, cols[:6, None], 1), d.at[rows, cols].get(), jax.lax.dynamic_slice(d, (rows[1], 1), (3, 2))
y.at[2 * rows].add(e), u.at[rows].min(w), y.at[1:3].set(0.5), d.at[:, 1].set(u), jnp.zeros(6).at[rows[:2]].set(w[:2]), d.at[rows, cols].add(1)
jnp.shape(d), jax.ops.segment_sum(e, rows, 4), jax.ops.segment_max(w, rows, 6), jax.lax.fori_loop(0, 3, lambda i, s: s * 2 + i, u)
"""),
    "pydata": _lines("""
(a + 1).sum(axis=0), np.exp(a) * 2, a.T, a.reshape((3, 8)), a.todense(), a.sum(), a * d, a[1:4], a[1, 1], sparse.stack([a, b]), sparse.tensordot(a, x, 1)
"""),
}

# Statements that take a matrix `z` of any shape to another, from which random programs are composed.
_SLICES = (
    "z = z[1:]|z = z[:, ::-2]|z = z[:1]|z = z.T|z = z.reshape(-1, 2)|z = z.reshape(1, -1)|z = z @ z.T / 4|z = -z * 2"
)
STEPS = {
    "numpy": _SLICES.split("|")
    + _lines("""
z = np.concatenate([z, z * z], axis=1)
z = np.tril(z, 1)
z = z.cumsum(axis=0)
z = z - z.max(axis=1, keepdims=True)
z = np.where(z > 0.5, z, np.zeros_like(z))
z = z[z.argmax(axis=0)]
z = z.copy(); z[::2, -1] = 3
z = z.copy(); np.maximum.at(z, z.argmin(axis=1) % len(z), z[::-1] + 1)
z = z.copy(); z[z.argmin(axis=0)] = z.T @ z
z = np.stack([z.sum(axis=1), np.abs(z).max(axis=1)])
z = np.kron(z[:2, :2], z)
z = np.diag(z[0]) + z.trace()
z = z * (z[z > 0.25].sum() > 1)
z = sparsec.fori_loop(0, 2, lambda i, s: s + s[::-1] * i, z)
z = sparsec.top_k(z, 1)[0] + z
"""),
    "scipy": _SLICES.split("|")
    + _lines("""
z = sp.vstack([z, z.multiply(z)], format="csr")
z = sp.hstack([z > 0, z]).tocsr()
z = sp.triu(z, format="csr")
z = z - sp.tril(z, -1)
z = z.maximum(0).tocsc()
z = sp.diags_array(z.sum(axis=1)) @ z
z = sp.kron(z[:2, :2], z, format="csr")
z = z[z.argmax(axis=0)]
z = z.multiply(z != 1).tocsr()
z = z.tocsr().copy(); z.data[z.data < 0] = 0
z = z.tocsr().copy(); z.eliminate_zeros(); z = z * z.nnz
z = sparsec.fori_loop(0, 2, lambda i, s: s + s[::-1], z.tocsr())
"""),
    "torch": _SLICES.replace("::-2", "::2").split("|")
    + _lines("""
z = torch.cat([z, z.relu()], 0)
z = z.triu().flip(1)
z = z.cumsum(1)
z = z - z.amax(0)
z = z.masked_fill(z < 0, 0.5)
z = z.gather(1, z.argmax(1, keepdim=True)).expand_as(z) + z
z = z.index_add(0, z.argmin(0), z.T @ z)
z = z.scatter_reduce(1, (z > 0).long() * (z.shape[1] - 1), -z, "amax", include_self=False)
z = F.pad(z, (0, 1), value=2.0)
z = F.hardtanh(z) + z.topk(1, 0).values
z = z.clone(); z[-1].mul_(2)
"""),
    "jax": _SLICES.split("|")
    + _lines("""
z = jnp.concatenate([z, jax.nn.relu(z)], 1)
z = jnp.tril(z)
z = jnp.cumsum(z, 0)
z = jnp.where(z > 0, z, z.max())
z = z.at[z.argmax(0) + 1].add(1.0)
z = z.at[-1, :1].set(2.0)
z = jnp.take_along_axis(z, z.argmin(1, keepdims=True), 1) - z
z = jax.ops.segment_sum(z, (z[:, 0] > 0) * 1, 2)
"""),
}


def random_program(library, seed, length=4):
    """A line of `length` random steps, each of which the library itself can run."""
    random, line = np.random.default_rng(seed), "z = a" if library == "scipy" else "z = d"
    while length:
        longer = f"{line}; {random.choice(STEPS[library])}"
        function, arguments = program(library, f"{longer}; z")
        with contextlib.suppress(ValueError, IndexError, TypeError, RuntimeError, NotImplementedError):
            if 0 < math.prod(function(*arguments).shape) < 600:
                line, length = longer, length - 1
    return f"{line}; z"
