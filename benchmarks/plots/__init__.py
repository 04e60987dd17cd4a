"""Draws the pictures in the docs. This is a package so that mypy tells its modules from those of `versus`."""
