"""Compares the IPU and SparseCore simulators with published measurements of the real machines."""
