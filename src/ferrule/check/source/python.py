"""The items of a Python file: imports, classes and constants."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator

from ferrule.check.source.python_body import Body, Definition, decorators, dotted, imports, type_of
from ferrule.check.source.syntax import Class, Constant, Field, Function, Module, Opaque, Type

_LIBRARIES = {"torch": "torch", "numpy": "numpy", "ferrule": "numpy"}
_MUTATORS = {"append", "extend", "insert", "pop", "update", "clear", "remove", "setdefault"}
_CONSTRUCTORS = {"__init__", "__post_init__"}


def read(module: Module, source: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", str(error))
        module.problems.append(
            (getattr(error, "lineno", None) or 1, f"a syntax error ({reason}); the file is skipped")
        )
        return
    module.trains = bool(re.search(r"\.backward\(", source))
    statements = list(_top_level(tree.body))
    for statement in statements:
        _item(module, statement)
    for name in (*module.items.values(), *module.globs):
        if type(name) is tuple and name[0] in _LIBRARIES:
            module.libraries.add(_LIBRARIES[name[0]])
    if module.libraries:
        _scan(module, tree)
    script = Function("<module>", module, 1)
    script.lower = lambda: Body(script).script(tree.body)
    module.functions.append(script)


def _top_level(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Statements at the top of a file, through `if`, `try` and their kin."""
    for statement in statements:
        yield statement
        if not isinstance(statement, Definition | ast.ClassDef):
            yield from _top_level([*getattr(statement, "body", ()), *getattr(statement, "orelse", ())])


def _item(module: Module, statement: ast.stmt) -> None:
    match statement:
        case ast.Import() | ast.ImportFrom():
            for alias, name in imports(statement, module):
                if alias == "*":
                    module.globs.append(name[:-1])
                else:
                    module.items.setdefault(alias, name)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            function = _function(module, statement, None)
            function.opaque |= isinstance(module.items.get(statement.name), Function)
            module.items[statement.name] = function
        case ast.ClassDef():
            module.items[statement.name] = _class(module, statement)
        case (
            ast.Assign(targets=[ast.Name(id=name)], value=value)
            | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
        ):
            lowered = Opaque(value.lineno) if name in module.items else Body.alone(module, value)
            module.items[name] = Constant(lowered, module)
        case ast.AugAssign(target=ast.Name(id=name)) | ast.For(target=ast.Name(id=name)):
            module.items[name] = Constant(Opaque(statement.lineno), module)


def _function(module: Module, tree: Definition, owner: Class | None) -> Function:
    function = Function(tree.name, module, tree.lineno, owner=owner)
    Body(function).define(tree)
    module.functions.append(function)
    return function


def _class(module: Module, tree: ast.ClassDef) -> Class:
    result = Class(tree.name, module, tree.lineno, [dotted(base) or ("?",) for base in tree.bases])
    result.is_data = "dataclass" in decorators(tree) or any(base[-1] == "NamedTuple" for base in result.bases)
    for member in tree.body:
        match member:
            case ast.FunctionDef() if not {"setter", "overload"} & decorators(member).keys():
                result.methods[member.name] = _function(module, member, result)
            case ast.AnnAssign(target=ast.Name(id=name), value=value):
                default = Body.alone(module, value) if value else None
                result.fields[name] = Field(type_of(member.annotation), default)
            case ast.Assign(targets=[ast.Name(id=name)]):
                result.fields[name] = Field(None, Body.alone(module, member.value))
    return result


def _scan(module: Module, tree: ast.Module) -> None:
    """Find what the file changes after construction, and the shapes that `jit(f, shapes=...)` declares."""
    module.rebuilt.update(*(_rebuilt(node) for node in tree.body if isinstance(node, ast.ClassDef)))
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]
    while pending:
        node, constructing = pending.pop()
        changed: ast.AST | None = None
        match node:
            case ast.FunctionDef():
                constructing = node.name in _CONSTRUCTORS
            case ast.Global():
                module.volatile.update(node.names)
            case ast.Attribute(ctx=ast.Store()):
                changed = node
            case ast.Subscript(ctx=ast.Store()):
                changed = node.value
            case ast.Call(func=ast.Attribute(attr=method, value=receiver)) if method in _MUTATORS:
                changed = receiver
            case ast.Call(
                func=ast.Attribute(attr="register_buffer"), args=[ast.Constant(value=str(name)), *_]
            ):
                changed = ast.Attribute(node, name)
            case ast.Call(args=[ast.Name(id=name)]) if dotted(node.func)[-1:] == ("jit",):
                if isinstance(function := module.items.get(name), Function):
                    _declare(function, node)
        if isinstance(changed, ast.Attribute) and not constructing:
            module.volatile.add(changed.attr)
        elif isinstance(changed, ast.Name) and changed.id in module.items:
            module.volatile.add(changed.id)
        if isinstance(node, Definition):
            for call in node.decorator_list:
                defined = [f for f in module.functions if f.line == node.lineno]
                if isinstance(call, ast.Call) and defined:
                    _declare(defined[0], call)
        pending += [(child, constructing) for child in ast.iter_child_nodes(node)]


def _declare(function: Function, call: ast.Call) -> None:
    for keyword in call.keywords:
        if keyword.arg != "shapes" or not isinstance(keyword.value, ast.Dict):
            continue
        try:
            shapes = ast.literal_eval(keyword.value)
        except ValueError:
            continue
        for argument in function.arguments:
            axes = shapes.get(argument.name)
            if isinstance(axes, tuple) and all(isinstance(a, int) or str(a).isidentifier() for a in axes):
                axes = " ".join(map(str, axes))
            if isinstance(axes, str):
                argument.type = Type(("ferrule", "Array"), axes=axes)


def _rebuilt(cls: ast.ClassDef) -> set[str]:
    """The fields that a constructor builds and another method builds again, as when it swaps a head."""
    built: dict[bool, set[str]] = {True: set(), False: set()}
    for method in cls.body:
        for node in ast.walk(method) if isinstance(method, ast.FunctionDef) else ():
            match node:
                case ast.Assign(
                    targets=[ast.Attribute(value=ast.Name(id="self"), attr=name)],
                    value=ast.Call() | ast.IfExp(),
                ):
                    built[getattr(method, "name", "") in _CONSTRUCTORS].add(name)
    return built[True] & built[False]
