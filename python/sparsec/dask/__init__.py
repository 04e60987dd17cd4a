"""Runs kernels on arrays that are partitioned across the workers of a Dask cluster.

`partition` or `from_parts` makes a `Partitioned` array, and `run` calls a kernel on it. Results stay on the workers, so
an iteration can feed them to the next call without passing them through the client.
"""

from ._partitioned import Partitioned, from_parts, partition
from ._run import run

__all__ = ["Partitioned", "from_parts", "partition", "run"]
