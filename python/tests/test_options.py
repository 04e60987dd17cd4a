"""The options of `jit` that name parameters."""

import pickle

import numpy as np
import pytest

import sparsec


def add(w, g):
    return w + g


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inout": "v"}, r"`inout` names 'v', but the parameters are \(w, g\)"),
        ({"static": 2}, "`static` names 2"),
        ({"inout": ["g", "w"], "static": 0}, "`w` cannot be both"),
    ],
)
def test_a_wrong_parameter_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        sparsec.jit(add, **options)


@pytest.mark.parametrize("value", [1.0, np.float32(1), [1.0, 2.0], (1.0, 2.0), None])
def test_only_an_array_can_be_inout(value):
    function = pickle.loads(pickle.dumps(sparsec.jit(add, inout=0)))
    with pytest.raises(TypeError, match="`w` is `inout`, so it must be an array"):
        function(value, np.ones(2))


def test_a_static_argument_that_has_no_hash_is_named():
    with pytest.raises(TypeError, match="`options` is `static`, so it must be hashable, and a dict is not"):
        sparsec.jit(lambda x, options: x * options["scale"], static="options")(np.ones(4), {"scale": 2})
