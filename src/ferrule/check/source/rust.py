"""The items of a Rust file: imports, types, impls and signatures."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tree_sitter import Node as Tree

from ferrule.check.source.rust_body import Body
from ferrule.check.source.rust_tree import children, line_of, name_of, parse, part, text, type_of
from ferrule.check.source.syntax import Class, Constant, Field, Function, Module, Name

_OPTION = re.compile(r'(\w+)\s*(?:=\s*"([^"]*)")?')
_TRAINS = re.compile(r"\.\s*backward(_step)?\s*\(")


def read(module: Module, source: str) -> None:
    root = parse(source.encode())
    module.trains = bool(_TRAINS.search(re.sub(r"//.*", "", source)))
    module.libraries.add("candle")
    if root.has_error:
        module.problems.append((_first_error(root), "a syntax error; the item that holds it is skipped"))
    _Items(module).read(root)


def _first_error(tree: Tree) -> int:
    while inner := next((child for child in tree.children if child.has_error), None):
        tree = inner
    return line_of(tree)


def _attributed(parent: Tree | None) -> Iterator[tuple[Tree, str]]:
    """Each child, with the text of the attributes before it."""
    attributes = ""
    for child in children(parent):
        if child.type == "attribute_item":
            attributes += text(child)
        else:
            yield child, attributes
            attributes = ""


def _options(attributes: str) -> dict[str, list[str]]:
    """What `serde(...)` and `derive(...)` say, and a bare `#[default]` as `Default`."""
    options: dict[str, list[str]] = {"Default": []} if "#[default]" in attributes else {}
    for inner in re.findall(r"(?:serde|derive)\s*\((.*?)\)\s*\]", attributes, re.DOTALL):
        for key, value in _OPTION.findall(inner):
            options.setdefault(key, []).extend([value] if value else [])
    return options


class _Items:
    def __init__(self, module: Module) -> None:
        self.module = module

    def read(self, parent: Tree | None) -> None:
        for tree, attributes in _attributed(parent):
            self.item(tree, attributes)

    def item(self, tree: Tree, attributes: str = "") -> None:
        handler = getattr(self, f"_{tree.type}", None)
        if handler and (not tree.has_error or tree.type in ("impl_item", "mod_item")):
            handler(tree, attributes)

    def _use_declaration(self, tree: Tree, attributes: str) -> None:
        self._use(part(tree, "argument"), ())

    def _use(self, tree: Tree, prefix: Name) -> None:
        if tree.type == "use_list":
            for child in children(tree):
                self._use(child, prefix)
        elif tree.type == "scoped_use_list":
            path = tree.child_by_field_name("path")
            self._use(part(tree, "list"), prefix + (name_of(path) if path else ()))
        elif tree.type == "use_wildcard":
            self.module.globs.append(prefix + name_of(tree)[:-1])
        else:
            renamed = tree.type == "use_as_clause"
            name = prefix + name_of(part(tree, "path") if renamed else tree)
            name = name[:-1] if name[-1] == "self" and len(name) > 1 else name
            self.module.items.setdefault(text(part(tree, "alias")) if renamed else name[-1], name)

    def _mod_item(self, tree: Tree, attributes: str) -> None:
        outer, name = self.module, text(part(tree, "name"))
        if body := tree.child_by_field_name("body"):
            inner = Module((*outer.name, name), outer.path, "rust", outer.root, outer.lines)
            inner.checked, inner.libraries = outer.checked, outer.libraries
            inner.functions, inner.problems, inner.volatile = outer.functions, outer.problems, outer.volatile
            outer.items[name] = inner
            _Items(inner).read(body)

    def _const_item(self, tree: Tree, attributes: str) -> None:
        if value := tree.child_by_field_name("value"):
            holder = Function("const", self.module, line_of(tree))
            self.module.items[text(part(tree, "name"))] = Constant(
                Body(holder, self.item).lower(value), self.module
            )

    def _type_item(self, tree: Tree, attributes: str) -> None:
        self.module.items[text(part(tree, "name"))] = type_of(part(tree, "type"))

    def _struct_item(self, tree: Tree, attributes: str) -> None:
        struct = self._class(tree, attributes)
        self.module.items[struct.name] = struct

    def _class(self, tree: Tree, attributes: str) -> Class:
        result = Class(text(part(tree, "name")), self.module, line_of(tree), options=_options(attributes))
        body = tree.child_by_field_name("body")
        public = 0
        if body and body.type == "ordered_field_declaration_list":
            for position, member in enumerate(body.children_by_field_name("type")):
                result.fields[str(position)] = Field(type_of(member))
        for member, marks in _attributed(body):
            if member.type == "field_declaration":
                public += text(member).startswith("pub ")
                declared = Field(type_of(part(member, "type")), options=_options(marks))
                result.fields[text(part(member, "name"))] = declared
        result.is_data = "Deserialize" in result.options or public == len(result.fields)
        return result

    def _enum_item(self, tree: Tree, attributes: str) -> None:
        enum = Class(text(part(tree, "name")), self.module, line_of(tree), options=_options(attributes))
        self.module.items[enum.name] = enum
        for member, marks in _attributed(part(tree, "body")):
            variant = self._class(member, marks)
            variant.enum = enum
            enum.variants[variant.name] = variant

    def _trait_item(self, tree: Tree, attributes: str) -> None:
        trait = Class(text(part(tree, "name")), self.module, line_of(tree), options={"trait": []})
        self.module.items[trait.name] = trait
        self.module.impls.append(((trait.name,), None, self._methods(tree, trait.name)))

    def _impl_item(self, tree: Tree, attributes: str) -> None:
        name, trait = type_of(part(tree, "type")).name, tree.child_by_field_name("trait")
        self.module.impls.append(
            (name, type_of(trait).name if trait else None, self._methods(tree, name[-1]))
        )

    def _methods(self, tree: Tree, owner: str) -> list[Function]:
        members = children(tree.child_by_field_name("body"))
        return [self._function(m, owner) for m in members if m.type == "function_item" and not m.has_error]

    def _function_item(self, tree: Tree, attributes: str) -> None:
        function = self._function(tree, None)
        function.opaque = isinstance(self.module.items.get(function.name), Function)
        self.module.items[function.name] = function

    def _function(self, tree: Tree, owner: str | None) -> Function:
        function = Function(text(part(tree, "name")), self.module, line_of(tree))
        try:
            Body(function, self.item, owner).define(tree)
        except RecursionError:
            self.module.problems.append((function.line, f"`{function.name}` is nested too deeply to read"))
            function.opaque = True
        else:
            self.module.functions.append(function)
        return function
