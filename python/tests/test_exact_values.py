"""Values of functions that must be exact, and not merely close."""

import numpy as np
import pytest

import sparsec
from arrays import assert_same

TRIPLES = np.array([(3, 4, 5), (5, 12, 13), (15, -8, 17), (-7, 24, 25), (20, 21, 29), (-119, -120, 169), (0, 3, 3)])
every_target = pytest.mark.parametrize("target", ["cpu", "cranelift", "interp"])


@every_target
@pytest.mark.parametrize(
    ("dtype", "exponent"), [("f8", 0), ("f8", 600), ("f8", -600), ("f4", 0), ("f4", 100), ("f4", -100)]
)
def test_the_magnitude_of_a_pythagorean_triple(dtype, exponent, target):
    real, imaginary, magnitude = np.ldexp(np.tile(TRIPLES.T, 9).astype(dtype), exponent)
    assert_same(sparsec.jit(lambda z: abs(z), target=target)(real + 1j * imaginary), magnitude)


@every_target
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_tanh_keeps_the_sign_of_zero(dtype, target):
    x = np.tile(np.array([-0.0, 0.0], dtype), 35)
    assert sparsec.jit(lambda x: np.tanh(x), target=target)(x).tobytes() == x.tobytes()
