"""Runs the GPU targets on real hardware, to compare their results with the CPU's and their times with NVIDIA's."""
