"""A small, safe subset of Python. Expressions are parsed by `ast` and interpreted here, never executed."""

import ast
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from kernelgate.model.errors import Place, SpecError, suggestion, unknown
from kernelgate.spec.document import Node
from kernelgate.spec.variations import KINDS, LAYOUTS, VALUES
from kernelgate.spec.vocabulary import CHAIN, DTYPE_ALIASES, DTYPES, FILLS

MAX_LENGTH = 2000  # characters
MAX_DEPTH = 100
MAX_BITS = 2048  # of an integer
MAX_ITEMS = 100_000  # of a list or a string, nested ones included

LIST_AS_CONDITION = (
    "a list or a tuple is always true; remove the brackets, join conditions with `and` or `or`, "
    "and write numbers with no comma"
)

_Step = Callable[[Mapping[str, Any]], Any]

CONSTANTS: dict[str, Any] = {
    **{name: name for name in (*DTYPES, *FILLS, "tf32", CHAIN)},
    **DTYPE_ALIASES,
    **{"true": True, "false": False, "null": None, "inf": float("inf"), "nan": float("nan")},
}


def _weight(value: Any) -> int:
    if isinstance(value, list):
        return 1 + sum(map(_weight, value))
    return len(value) if isinstance(value, str) else 1


def _limited(value: Any) -> Any:
    if type(value) is int and value.bit_length() <= MAX_BITS:  # nearly always
        return value
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    items = _weight(value) - 1 if isinstance(value, list) else _weight(value)  # a list is not one of its own items
    if (isinstance(value, int) and value.bit_length() > MAX_BITS) or items > MAX_ITEMS:
        raise OverflowError("the result is too large")
    return value


def _multiply(a: Any, b: Any) -> Any:
    if type(a) is type(b) is int:  # nearly always
        return a * b
    for items, count in ((a, b), (b, a)):
        if isinstance(items, list | str) and isinstance(count, int) and _weight(items) * count > 2 * MAX_ITEMS:
            raise OverflowError("the result is too large")
    return a * b


def _power(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int) and (a.bit_length() - 1) * b > MAX_BITS:
        raise OverflowError("the result is too large")
    return a**b


def _remainder(a: Any, b: Any) -> Any:
    if isinstance(a, str):
        raise TypeError("% needs numbers")
    return a % b


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "len": len,
    "sum": lambda items: sum(items),
    "cdiv": lambda a, b: -(-a // b),
    "round_up": lambda a, b: -(-a // b) * b,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: _multiply, ast.Pow: _power,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: _remainder,
    ast.LShift: lambda a, b: a << min(b, MAX_BITS + 1), ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Not: operator.not_,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b, ast.NotIn: lambda a, b: a not in b,
}  # fmt: skip
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.List, ast.Tuple, ast.Subscript)
_SYNTAX_PARTS = (ast.Slice, ast.And, ast.Or, ast.Load, *_OPERATORS)


@dataclass(frozen=True, eq=False)
class Expression:
    """A YAML value that depends on a case: text to evaluate, a list of expressions, or a literal."""

    place: Place
    text: str
    tree: "ast.expr | tuple[Expression, ...]"
    names: frozenset[str] = frozenset()

    @classmethod
    def of(cls, node: Node) -> "Expression":
        if isinstance(node.value, dict):
            raise SpecError(node.place, "expected an expression, not a mapping; if it is one, quote it")
        if isinstance(node.value, list):
            items = tuple(map(cls.of, node.value))
            names = frozenset().union(*(item.names for item in items))
            return cls(node.place, f"[{', '.join(item.text for item in items)}]", items, names)
        if not isinstance(node.value, str):
            return cls(node.place, node.text, ast.Constant(node.value))
        return cls._checked(node, _parse(node.value, node))

    @classmethod
    def of_condition(cls, node: Node) -> "Expression":
        if _has_written_list((expression := cls.of(node)).tree):
            raise SpecError(node.place, f"in `{expression.text}`, {LIST_AS_CONDITION}")
        return expression

    @classmethod
    def of_slice(cls, node: Node) -> "Expression":
        """An index such as `[..., used:]`. It evaluates to a list of integers, slices and `...`."""
        tree = _parse("_" + node.value.strip(), node)
        if not isinstance(tree, ast.Subscript) or ast.unparse(tree.value) != "_":
            raise SpecError(node.place, f'expected a slice such as "[..., used:]", not {node.value!r}')
        return cls._checked(node, tree.slice if isinstance(tree.slice, ast.Tuple) else ast.List([tree.slice]))

    @classmethod
    def _checked(cls, node: Node, tree: ast.expr) -> "Expression":
        try:
            return cls(node.place, node.value, tree, frozenset(_names(tree, 0)))
        except ValueError as error:
            raise SpecError(node.place, f"in `{node.value}`, {error}") from None

    @property
    def is_null(self) -> bool:
        """Whether this is YAML's null, rather than text that evaluates to it."""
        return isinstance(self.tree, ast.Constant) and self.tree.value is None and self.text != "None"

    def conjuncts(self) -> "list[Expression]":
        """The parts of `a and b and c`, or else the whole."""
        return self._parts(ast.And)

    def disjuncts(self) -> "list[Expression]":
        """The parts of `a or b or c`, or else the whole."""
        return self._parts(ast.Or)

    def sides(self) -> "tuple[Expression, Expression] | None":
        """Of `a < b` or `a <= b`."""
        match self.tree:
            case ast.Compare(left, [ast.Lt() | ast.LtE()], [right]):
                return Expression(self.place, self.text, left, self.names), Expression(
                    self.place, self.text, right, self.names
                )
        return None

    def _parts(self, joined_by: type[ast.boolop]) -> "list[Expression]":
        if not (isinstance(self.tree, ast.BoolOp) and isinstance(self.tree.op, joined_by)):
            return [self]
        return [Expression(self.place, self.text, part, self.names) for part in self.tree.values]

    @cached_property
    def _step(self) -> _Step:
        return _compile(self.tree)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.place, self.text, self.tree, self.names)  # closures cannot be pickled

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        try:
            return self._step(scope)
        except KeyError as error:
            cause = f"'{error.args[0]}' is neither a param nor an axis of this grid, in `{self.text}`"
            raise SpecError(self.place, cause) from None
        except (ArithmeticError, TypeError, ValueError, IndexError, RecursionError) as error:
            raise SpecError(self.place, f"cannot evaluate `{self.text[:200]}`: {error}") from None

    def check_names(self, known: Iterable[str]) -> None:
        """Refuse an unknown name, even in a branch that no case takes."""
        if isinstance(self.tree, tuple):
            for item in self.tree:
                item.check_names(known)
        for name in sorted(self.names - {*known, *CONSTANTS}):
            meant = DTYPE_ALIASES.get(f"torch.{name}", name)
            hint = suggestion(meant, [*known, *CONSTANTS])
            if name == self.text or name in (*LAYOUTS, *VALUES):
                hint += f" (for text, write \"'{name}'\")"
            raise SpecError(self.place, f"unknown name '{name}' in `{self.text}`{hint}")


def _parse(text: str, node: Node) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise SpecError(node.place, f"an expression is limited to {MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip().replace("\n", " "), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        split = text.count("(") != text.count(")")
        hint = "; YAML splits an expression at a comma inside [] or {}, so quote it" if split else ""
        raise SpecError(node.place, f"`{node.value}` is not a valid expression{hint}") from None


def _names(node: ast.AST, depth: int) -> Iterable[str]:
    """The variables in a tree. Raises ValueError for syntax outside the subset."""
    children: Iterable[ast.AST] = ()
    match node:
        case _ if depth > MAX_DEPTH:
            raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
        case ast.Name(name):
            yield name
        case ast.Constant(value) if not isinstance(value, bytes | complex):
            pass
        case ast.Attribute() if ast.unparse(node) in DTYPE_ALIASES:
            pass
        case ast.Attribute(ast.Name(), what) if what in KINDS:
            yield ast.unparse(node)
        case ast.Call(ast.Name(name), children, []):
            if name not in _FUNCTIONS:
                raise ValueError(unknown("function", name, _FUNCTIONS))
        case ast.Compare(ops=ops, comparators=operands) if any(
            isinstance(op, ast.Is | ast.IsNot) and ast.unparse(operand) not in ("None", "null")
            for op, operand in zip(ops, operands, strict=True)
        ):
            raise ValueError("`is` only compares with null; use ==")
        case ast.BinOp(left, ast.BitXor(), right) if _is_number(_end(left, "right")) or _is_number(_end(right, "left")):
            raise ValueError("`^` is exclusive or, so 2^20 is 22; write ** for a power, or name the number in a param")
        case ast.IfExp(test) | ast.UnaryOp(ast.Not(), test) if _has_written_list(test):
            raise ValueError(LIST_AS_CONDITION)
        case _ if isinstance(node, _SYNTAX + _SYNTAX_PARTS):
            children = ast.iter_child_nodes(node)
        case _:
            raise ValueError(f"`{ast.unparse(node) or type(node).__name__}` is not allowed")
    for child in children:
        yield from _names(child, depth + 1)


def _end(node: ast.expr, side: str) -> ast.expr:
    """The first or last operand of some arithmetic: the 2 of `3 * 2`, which a `^` after it seems to raise."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Div | ast.FloorDiv):
        return _end(getattr(node, side), side)
    return _end(node.operand, side) if isinstance(node, ast.UnaryOp) else node


def _is_number(node: ast.expr) -> bool:
    """Other than 1, since `i ^ 1` is a common exclusive or and no use as a power."""
    return isinstance(node, ast.Constant) and type(node.value) in (int, float) and node.value != 1


def _has_written_list(node: "ast.expr | tuple[Expression, ...]") -> bool:
    """Whether a condition is, or is decided by, a list or a tuple that is written out."""
    if isinstance(node, ast.BoolOp):
        return any(map(_has_written_list, node.values))
    if isinstance(node, ast.IfExp):
        return _has_written_list(node.body) or _has_written_list(node.orelse)
    return isinstance(node, tuple | ast.List | ast.Tuple)


def _compile(node: "ast.expr | tuple[Expression, ...] | None") -> _Step:
    """Turn a tree into closures once, since a grid evaluates it for each of its cases."""
    match node:
        case tuple(expressions):
            return lambda scope: _limited([expression(scope) for expression in expressions])
        case ast.Name(name) if name in CONSTANTS:
            return lambda scope: scope[name] if name in scope else CONSTANTS[name]
        case ast.Name(name):
            return operator.itemgetter(name)
        case ast.Constant(value):
            constant = DTYPE_ALIASES.get(value, value) if isinstance(value, str) else value
            return lambda _: constant
        case ast.Attribute(_, what) if what in KINDS:
            return operator.itemgetter(ast.unparse(node))
        case ast.Attribute():
            return _compile(ast.Constant(ast.unparse(node)))
        case ast.BinOp(left, op, right):
            apply, a, b = _OPERATORS[type(op)], _compile(left), _compile(right)
            return lambda scope: _limited(apply(a(scope), b(scope)))
        case ast.UnaryOp(op, operand):
            apply, a = _OPERATORS[type(op)], _compile(operand)
            return lambda scope: apply(a(scope))
        case ast.BoolOp(op, [first, *rest]):
            a, b = _compile(first), _compile(ast.BoolOp(op, rest) if rest[1:] else rest[0])
            return (
                (lambda scope: a(scope) or b(scope)) if isinstance(op, ast.Or) else lambda scope: a(scope) and b(scope)
            )
        case ast.Compare(left, [op], [right]):
            apply, a, b = _OPERATORS[type(op)], _compile(left), _compile(right)
            return lambda scope: apply(a(scope), b(scope))
        case ast.Compare(left, ops, operands):
            links = [(_OPERATORS[type(op)], _compile(operand)) for op, operand in zip(ops, operands, strict=True)]
            return partial(_chain, _compile(left), links)
        case ast.IfExp(test, body, otherwise):
            condition, a, b = map(_compile, (test, body, otherwise))
            return lambda scope: a(scope) if condition(scope) else b(scope)
        case ast.List(items) | ast.Tuple(items):
            steps = [*map(_compile, items)]
            return lambda scope: _limited([step(scope) for step in steps])
        case ast.Call(ast.Name(name), arguments):
            return _applying(_FUNCTIONS[name], *arguments)
        case ast.Subscript(items, index):
            return _applying(_item, items, index)
        case ast.Slice(start, stop, step):
            return _applying(slice, start, stop, step)
    return lambda _: None  # a slice's omitted end


def _applying(function: Callable[..., Any], *operands: ast.expr | None) -> _Step:
    steps = [*map(_compile, operands)]
    return lambda scope: function(*[step(scope) for step in steps])


def _chain(first: _Step, links: list[tuple[Callable[..., Any], _Step]], scope: Mapping[str, Any]) -> bool:
    value = first(scope)
    return all(holds(value, value := step(scope)) for holds, step in links)


def _item(items: Any, index: Any) -> Any:
    if not isinstance(items, list | tuple | str):
        raise TypeError("only a list can be indexed")
    return items[index]
