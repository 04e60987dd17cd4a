"""Checks the Flexagon simulator: its cycles against runs of the STONNE simulator, and its choice of dataflow."""
