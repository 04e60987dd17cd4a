"""The functions and methods of each library that `meanings` does not cover. Importing this registers them.

`meanings` asks the library, by a probe, what an operation returns. That fails where an argument depends on the shape,
as in `reshape`. The spellings here work the result out themselves, or are written in terms of other operations:

    numpy, scipy    a table of functions and methods for each
    entries         `.data` of SciPy's arrays
    torch           `torch.sparse`. Any other call is decomposed by PyTorch into the few operators in `aten`
    jax             any call is turned by JAX into a jaxpr, whose primitives are in `primitives`
    added           the functions of sparsec itself
    lifting         what they share
"""

from . import added, entries, jax, numpy, scipy, torch

__all__ = ["added", "entries", "jax", "numpy", "scipy", "torch"]
