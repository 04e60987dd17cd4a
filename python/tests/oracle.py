"""Compares a jitted function with the plain one, which is its specification."""

import copy
import warnings

import numpy as np
import scipy.sparse as sp

import sparsec
from arrays import library


def is_sparse(array):
    if library(array) == "torch":
        return str(array.layout) != "torch.strided"
    return sp.issparse(array) or hasattr(array, "nse") or library(array) == "sparse"


def as_numpy(array):
    if library(array) == "torch":
        array = array.to_dense().resolve_conj()
        return (array.float() if str(array.dtype) == "torch.bfloat16" else array).numpy()
    array = np.asarray(array.todense() if is_sparse(array) else array)
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def family(array):
    """The class of `array`, except that SciPy's formats count as one, since sparsec may choose another format."""
    if sp.issparse(array):
        return sp.spmatrix if sp.isspmatrix(array) else sp.sparray
    return type(array)


def assert_agree(result, expected, tolerance=None):
    """Asserts the same structure, class, dtype, shape and values, and for SciPy the same number of stored entries."""
    if isinstance(expected, dict | tuple | list) and not sp.issparse(expected):
        assert type(result) is type(expected) and len(result) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_agree(result[key], expected[key], tolerance)
        return
    if not hasattr(expected, "shape"):
        assert type(result) is type(expected) and (result == expected or np.isclose(result, expected))
        return
    assert is_sparse(expected) or not is_sparse(result), "the result should be dense"
    assert library(result) == library(expected) and result.dtype == expected.dtype
    # A sparse array with no sparse dimension, and a product with a dense operand, come back dense.
    assert family(result) is family(expected) or library(result) == "jax" and not is_sparse(result)
    ours, theirs = as_numpy(result), as_numpy(expected)
    assert ours.shape == theirs.shape
    if theirs.dtype.kind in "biu":
        np.testing.assert_array_equal(ours, theirs)
    else:
        rounding = 2.0**-8 if "bfloat16" in str(expected.dtype) else np.finfo(theirs.dtype).eps
        tolerance = tolerance or 4 * rounding
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    if sp.issparse(expected) and {result.format, expected.format} <= {"csr", "csc", "coo"}:
        assert result.nnz == expected.nnz, "other entries are stored"


def copied(array):
    return array.clone() if library(array) == "torch" else copy.deepcopy(array)


def plainly(function, *arguments):
    """Calls the plain function on copies of the arguments, with warnings silenced."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return function(*map(copied, arguments))


def agrees(function, *arguments, **options):
    """Asserts that the jitted function gives what the plain one does, and returns the jitted result."""
    expected = plainly(function, *arguments)
    result = sparsec.jit(function, target="cranelift", **options)(*arguments)
    assert_agree(result, expected)
    return result
