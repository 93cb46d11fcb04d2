"""Copy a function or a class into a script, with just those parts of its file that it needs."""

import ast
import copy
import importlib.util
import inspect
import linecache
import sys
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

from kernelgate.reproducers import imports
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.script import Script

Spell = Callable[[Any, str], str]  # a value and a name for it -> an expression
_Definition = ast.FunctionDef | ast.ClassDef


class Excerpts:
    """Those of one script."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self._files: dict[str, _File] = {}

    def of_name(self, module: ModuleType, name: str) -> None:
        """Something at the top of a module."""
        self._file(str(getattr(module, "__file__", "")), vars(module), name).take(name)

    def of_function(self, function: Any, spell: Spell, is_decorated: bool) -> tuple[str, list[str]]:
        """A lambda, or a function inside another. Gives its name, and the statements that must run to define it."""
        code: CodeType = function.__code__
        file = self._file(code.co_filename, function.__globals__, function.__name__)
        node = copy.deepcopy(file.node_of(code))
        if is_decorated and not getattr(node, "decorator_list", None):
            raise NoScript(f"there is no telling how {function.__name__} was wrapped")
        if not is_decorated and isinstance(node, ast.FunctionDef):
            node.decorator_list = []
        enclosed = inspect.getclosurevars(function).nonlocals
        for name in sorted(_names_in(node) - enclosed.keys()):
            file.take(name)
        statements = []
        for name, value in enclosed.items():
            if value is not function and (expression := spell(value, name)) != name:
                self.script.bind(name, id(value))
                statements.append(f"{name} = {expression}")
        if isinstance(node, ast.FunctionDef):
            self.script.bind(node.name, code)
            return node.name, [*statements, ast.unparse(self._with_defaults(node, function, spell))]
        name = self.script.variable("kernel")
        return name, [*statements, f"{name} = {ast.unparse(self._with_defaults(node, function, spell))}"]

    def of_class(self, kind: type) -> str:
        """One that was defined inside a function."""
        module = sys.modules[kind.__module__]
        file = self._file(str(getattr(module, "__file__", "")), vars(module), kind.__name__)
        lines = [item.__code__.co_firstlineno for item in vars(kind).values() if inspect.isfunction(item)]
        alike = [node for node in ast.walk(file.tree) if isinstance(node, ast.ClassDef) and node.name == kind.__name__]
        nodes = [node for node in alike if any(node.lineno <= line <= (node.end_lineno or 0) for line in lines)]
        if len(nodes := nodes or alike) != 1:
            raise NoScript(f"the source of {kind.__name__} cannot be found")
        for name in sorted(_names_in(nodes[0])):
            file.take(name)
        self.script.bind(kind.__name__, kind)
        self.script.define(file.text_of(nodes[0]))
        return kind.__name__

    def _with_defaults(self, node: ast.FunctionDef | ast.Lambda, function: Any, spell: Spell) -> ast.AST:
        """Their expressions may name variables of the enclosing function, which are gone."""

        def parsed(value: Any) -> ast.expr:
            return ast.parse(spell(value, "default"), mode="eval").body

        keywords = function.__kwdefaults__ or {}
        node.args.defaults = list(map(parsed, function.__defaults__ or ()))
        node.args.kw_defaults = [parsed(keywords[a.arg]) if a.arg in keywords else None for a in node.args.kwonlyargs]
        return node

    def _file(self, path: str, scope: dict[str, Any], wanted: str) -> "_File":
        if path not in self._files:
            linecache.checkcache(path)
            if not (lines := linecache.getlines(path, scope)):
                raise NoScript(f"{wanted} can be neither imported nor copied, since it has no file")
            self._files[path] = _File(self, path, lines, scope)
        return self._files[path]


class _File:
    def __init__(self, excerpts: Excerpts, path: str, lines: list[str], scope: dict[str, Any]) -> None:
        self.excerpts, self.script, self.path, self.lines, self.scope = excerpts, excerpts.script, path, lines, scope
        self.tree = ast.parse("".join(lines))
        self._seen: set[object] = set()  # names and statements

    def node_of(self, code: CodeType) -> ast.FunctionDef | ast.Lambda:
        """Of several lambdas on one line, the innermost that holds all the code's instructions."""
        places = [(line, column or 0) for line, _, column, end in code.co_positions() if line and (column or end)]

        def holds_the_code(node: ast.FunctionDef | ast.Lambda) -> bool:
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            if (first, getattr(node, "name", "<lambda>")) != (code.co_firstlineno, code.co_name):
                return False
            start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
            return isinstance(node, ast.FunctionDef) or all(start <= place <= end for place in places)

        functions = (node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef | ast.Lambda))
        if not (found := list(filter(holds_the_code, functions))):
            raise NoScript(f"the source of {code.co_name} cannot be found")
        return found[-1]

    def take(self, name: str) -> None:
        """Every statement that gives this name its meaning, after those that they need."""
        if name in self._seen or name not in self.scope:
            return
        self._seen.add(name)
        for statement in _statements(self.tree.body):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._take_import(statement, name)
            elif name in _defined_by(statement) or self._registers_with(statement, name):
                self._take_statement(statement)

    def _take_statement(self, statement: ast.stmt) -> None:
        if statement not in self._seen:
            self._seen.add(statement)
            for name in sorted(_names_in(statement)):
                self.take(name)
            for name in _defined_by(statement) - {"_"}:
                self.script.bind(name, self.path)
            self.script.define(self.text_of(statement))

    def _registers_with(self, statement: ast.stmt, name: str) -> bool:
        """Such as `op.register_fake(...)`, as a call or as a decorator."""
        is_a_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        calls = [statement.value] if is_a_call else getattr(statement, "decorator_list", [])  # type: ignore[attr-defined]
        is_own = any(name in _defined_by(other) for other in _statements(self.tree.body))
        return is_own and any(ast.unparse(call).startswith(f"{name}.") for call in calls)

    def _take_import(self, statement: ast.Import | ast.ImportFrom, name: str) -> None:
        for alias in statement.names:
            if (alias.asname or alias.name.partition(".")[0]) != name:
                continue
            renaming = f" as {alias.asname}" if alias.asname else ""
            if isinstance(statement, ast.Import):
                imports.locate(self.script, self.scope[name])
                self.script.add_import(f"import {alias.name}{renaming}", alias.asname)
                continue
            source = self._source_of(statement)
            if imports.must_be_copied(source) and not renaming:
                self.excerpts.of_name(source, name)
            else:
                self.script.add_import(
                    f"from {imports.locate(self.script, source)} import {alias.name}{renaming}", name
                )

    def _source_of(self, statement: ast.ImportFrom) -> ModuleType:
        package, name = str(self.scope.get("__package__")), "." * statement.level + (statement.module or "")
        names = [importlib.util.resolve_name(name, package), f"{package}.{name}"]  # the second is a file beside it
        source = next(filter(None, map(sys.modules.get, names)), None)
        if not source or (statement.level and not imports.file_of(source)):
            raise NoScript(f"code that it needs imports from `{name}`, which a script cannot")
        return source

    def text_of(self, statement: ast.stmt) -> str:
        first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
        return textwrap.dedent("".join(self.lines[first - 1 : statement.end_lineno]))


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """At the top of a file, or under its `if __name__ == "__main__"`."""
    for statement in body:
        is_main = isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)
        yield from statement.body if is_main else [statement]  # type: ignore[attr-defined]


def _defined_by(statement: ast.AST) -> set[str]:
    if isinstance(statement, _Definition):
        return {statement.name}
    if isinstance(statement, ast.Try | ast.If):  # an import with a way out, or a choice of definitions
        inner = (node for node in ast.walk(statement) if isinstance(node, ast.alias))
        aliases = {alias.asname or alias.name.partition(".")[0] for alias in inner}
        return aliases.union(*map(_defined_by, statement.body))
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
    return set() if isinstance(statement, ast.For) else set[str]().union(*map(_stored_in, filter(None, targets)))


def _stored_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _names_in(node: ast.AST) -> set[str]:
    """Those that it may take from its file. A function's own arguments and variables are not among them."""
    if isinstance(node, ast.Name):
        return {node.id}
    names = set[str]().union(*map(_names_in, ast.iter_child_nodes(node)))
    if not isinstance(node, ast.FunctionDef | ast.Lambda):
        return names
    own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    own |= _stored_in(node)
    shared = {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}
    outside = set[str]().union(*map(_names_in, [node.args, *getattr(node, "decorator_list", ())]))
    return (names - own) | shared | outside
