"""Reading tree-sitter's Rust nodes: children, paths, types and literals."""

from __future__ import annotations

import ast
import re
from typing import Any

import tree_sitter_rust
from tree_sitter import Language, Parser
from tree_sitter import Node as Tree

from ferrule.check.source.syntax import Name, Type

_PARSER = Parser(Language(tree_sitter_rust.language()))
_SUFFIX = re.compile(r"(?:[iu](?:8|16|32|64|128|size)|f32|f64)$")
_GENERICS = re.compile(r"<[^<>]*>")
#: Types that hold one value and act as it does.
_WRAPPERS = {"Result", "Box", "Arc", "Rc", "Cow"}


def parse(source: bytes) -> Tree:
    return _PARSER.parse(source).root_node


def text(tree: Tree) -> str:
    return (tree.text or b"").decode()


def line_of(tree: Tree) -> int:
    return tree.start_point[0] + 1


def part(tree: Tree, name: str) -> Tree:
    """A child that the grammar requires."""
    return tree.child_by_field_name(name) or tree


def children(tree: Tree | None) -> list[Tree]:
    return [child for child in tree.named_children if not child.is_extra] if tree else []


def name_of(tree: Tree) -> Name:
    path, count = text(tree), 1
    while count and "<" in path:
        path, count = _GENERICS.subn("", path)
    return tuple(filter(None, map(str.strip, path.split("::")))) or ("_",)


def type_of(tree: Tree) -> Type:
    match tree.type:
        case "reference_type":
            return type_of(part(tree, "type"))
        case "tuple_type":
            return Type(("tuple",), tuple(map(type_of, children(tree))))
        case "array_type":
            return Type(("Vec",), (type_of(part(tree, "element")),))
        case "generic_type":
            name = name_of(part(tree, "type"))
            args = tuple(
                type_of(arg) for arg in children(part(tree, "type_arguments")) if arg.type != "lifetime"
            )
            return args[0] if name[-1] in _WRAPPERS and args else Type(name, args)
    return Type(name_of(tree))


def number(literal: str) -> tuple[int | float, str | None]:
    """The value of a numeric literal, and its suffix."""
    digits = literal.replace("_", "")
    based = digits[:2] in ("0x", "0o", "0b")
    found = _SUFFIX.search(digits)
    suffix = found[0] if found and not (based and found[0][0] == "f") else None
    digits = digits.removesuffix(suffix or "")
    if based:
        return int(digits, 0), suffix
    return (int(digits) if digits.isdigit() and suffix not in ("f32", "f64") else float(digits)), suffix


def string(literal: str) -> Any:
    """The value of a string literal, or None if it has an escape that Python lacks."""
    if literal.startswith("r"):
        return literal[1:].strip("#")[1:-1]
    if "\\" not in literal:
        return literal[1:-1]
    return ast.literal_eval(literal) if re.fullmatch(r'"([^\\\n]|\\[nrt"\\])*"', literal) else None
