"""The pictures in the docs. This file keeps these modules apart from those of `versus` for mypy."""
