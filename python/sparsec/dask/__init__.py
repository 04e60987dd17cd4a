"""Kernels over arrays that lie in parts on the workers of a Dask cluster."""

from ._partitioned import Partitioned, from_parts, partition
from ._run import run

__all__ = ["Partitioned", "from_parts", "partition", "run"]
