"""Takes nested tuples, lists, dicts and named tuples apart, and puts them together again."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

# How leaves are nested: `None` for a leaf, and otherwise the container's class, its keys if any, and its children.
Structure = tuple[type, tuple[Any, ...] | None, tuple[Any, ...]] | None


def is_container(tree: Any) -> bool:
    # `isinstance` would ask a proxy for its class. SciPy's DOK arrays and `torch.Size` are containers only in name.
    cls = type(tree)
    if issubclass(cls, tuple):
        return cls is tuple or hasattr(cls, "_make")
    return issubclass(cls, list | dict) and not hasattr(cls, "shape")


def flatten(tree: Any, is_branch: Callable[[Any], bool] = is_container) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and how they are nested."""
    leaves: list[Any] = []

    def visit(node: Any) -> Structure:
        if not is_branch(node):
            leaves.append(node)
            return None
        if isinstance(node, dict):
            keys = tuple(node)
            return OrderedDict if isinstance(node, OrderedDict) else dict, keys, tuple(visit(node[key]) for key in keys)
        return list if isinstance(node, list) else type(node), None, tuple(map(visit, node))

    return leaves, visit(tree)


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    cls, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    return getattr(cls, "_make", cls)(items) if keys is None else cls(zip(keys, items))


def leaves_of(tree: Any) -> list[Any]:
    return flatten(tree)[0]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def leaves_like(structure: Structure, tree: Any) -> list[Any] | None:
    """The parts of `tree` at the leaves of `structure`, or `None` if it is nested differently.

    The keys of a dict may be in any order.
    """
    if structure is None:
        return [tree]
    _, keys, children = structure
    if not is_container(tree) or len(tree) != len(children) or isinstance(tree, dict) != (keys is not None):
        return None
    if keys is not None and set(keys) != set(tree):
        return None
    parts = list(map(leaves_like, children, tree if keys is None else [tree[key] for key in keys]))
    return None if any(part is None for part in parts) else [leaf for part in parts for leaf in part or ()]
