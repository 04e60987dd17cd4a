"""Checks the rules of the source layout that rustc does not, as docs/architecture.md states them.

Imports between a crate's folders point one way, sibling modules form no cycle, and no two types share a name. It reads
formatted source with regular expressions, and follows re-exports to the file that defines each name.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

ROOT = Path(__file__).parents[1]
# For each internal crate, its folders from the highest down. A folder imports only from those after it.
LAYERS = {
    "dialects": "",
    "runtime": "gpu io exec analysis tensor memory system",
    "compiler": "driver interop backend opt lower analysis planner target frontend tensor",
    "accelerators": "",
}
# The names in these crates are those that users know, so each may repeat an internal one.
INTERFACES = (".", "c", "python")

COMMENT_OR_STRING = re.compile(r"""//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
USE = re.compile(r"^ *(?:pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)
TYPE = re.compile(r"^(?:pub(?:\(\w+\))? )?(?:struct|enum|trait|type) ([A-Z]\w*)", re.MULTILINE)


def imported_paths(tree: str) -> Iterator[list[str]]:
    """Each path of a `use` tree: `a::{b, c::d}` gives `a::b` and `a::c::d`."""
    prefixes: list[list[str]] = [[]]
    path: list[str] = []
    for token in [*re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree)), ","]:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token not in ",}":
            path = [*path, token]
            continue
        elif path:
            yield prefixes[-1] + (path if path != ["self"] else [])
        if token == "}":
            prefixes.pop()
        path = []


class Crate:
    """The modules of one crate, without their comments, strings and unit tests."""

    def __init__(self, folder: str) -> None:
        source = ROOT / folder / "src"
        self.code: dict[Module, str] = {}
        for file in source.rglob("*.rs"):
            module = tuple(
                part for part in file.relative_to(source).with_suffix("").parts if part not in ("mod", "lib")
            )
            self.code[module] = COMMENT_OR_STRING.sub("", file.read_text()).partition("\nmod tests {")[0]
        self.imports = {
            module: [path for tree in USE.findall(code) for path in imported_paths(tree)]
            for module, code in self.code.items()
        }

    def defining_module(self, module: Module, path: list[str]) -> Module | None:
        """The module that defines what `path` names inside `module`, or None if another crate does."""
        for position, name in enumerate(path):
            import_of_name = next((found for found in self.imports[module] if found[1:][-1:] == [name]), None)
            if name in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[name]
            elif (*module, name) in self.code:
                module = (*module, name)
            elif import_of_name and import_of_name[0] != name:
                return self.defining_module(module, import_of_name + path[position + 1 :])
            else:
                return module if position > 0 else None
        return module

    def sibling_imports(self) -> dict[Module, set[Module]]:
        """For each file or folder, the ones beside it that it imports from. A parent and its children are exempt."""
        graph = defaultdict(set)
        for module, code in self.code.items():
            inline_paths = [path.split("::") for path in re.findall(r"(?<![:\w])[a-z_]+(?:::\w+)+", USE.sub("", code))]
            for path in self.imports[module] + inline_paths:
                target = self.defining_module(module, path) or ()
                depth = next(
                    (at for at, pair in enumerate(zip(module, target, strict=False)) if len(set(pair)) > 1), -1
                )
                if depth >= 0:
                    graph[module[: depth + 1]].add(target[: depth + 1])
        return graph


def faults() -> Iterator[str]:
    """A line for each broken rule."""
    definitions = defaultdict(list)
    for folder in (*LAYERS, *INTERFACES):
        crate, layers = Crate(folder), [(name,) for name in LAYERS.get(folder, "").split()]
        graph = crate.sibling_imports()
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            yield f"{folder}/src has a cycle of imports: {' <- '.join('/'.join(module) for module in error.args[1])}"
        for rank, layer in enumerate(layers):
            for higher in graph[layer].intersection(layers[:rank]):
                yield f"{folder}/src/{layer[0]} imports from {higher[0]}, which is above it"
        for module, code in crate.code.items():
            for name in set(TYPE.findall(code)) - {"Error", "Result"}:
                definitions[name, folder if folder in INTERFACES else ""].append("/".join((folder, "src", *module)))
    for (name, _), places in sorted(definitions.items()):
        if len(places) > 1:
            yield f"the type {name} is defined in each of {', '.join(places)}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
