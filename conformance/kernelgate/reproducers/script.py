"""The text of a script as it grows: its imports, definitions, names and files of data."""

import builtins
import keyword
import re
import sys
import textwrap
from collections.abc import Collection, Iterable
from itertools import chain, count

from kernelgate.reproducers.order import NoScript

FAULT = "FAULT:"  # begins what a script says as it exits with 1
WIDTH = 110
_OTHER_ERRORS = "sys.excepthook = lambda *error: sys.__excepthook__(*error) or sys.exit(2)  # 1 is for the fault alone"
_NOT_FOR_VARIABLES = {*keyword.kwlist, *vars(builtins), "torch", "sys", "os"} - {"input", "filter", "format"}


def identifier(text: str) -> str:
    """Such as `keys_0` for `keys[0]`. It is safe in code, in a string and as a file's name."""
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:60] or "value"
    return f"_{name}" if name[0].isdigit() else name


def joined(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def call_of(function: str, arguments: Iterable[str]) -> str:
    """On one line if that has room."""
    arguments = list(arguments)
    if len(line := f"{function}({', '.join(arguments)})") <= WIDTH - 20 and "\n" not in line:
        return line
    is_short = len(inner := ", ".join(arguments)) <= WIDTH - 4 and "\n" not in inner
    inner = inner if is_short else "".join(f"{argument},\n" for argument in arguments).rstrip()
    return f"{function}(\n{textwrap.indent(inner, '    ')}\n)"


class Script:
    def __init__(self, reserved: Collection[str] = ()) -> None:
        """No variable gets a name that is `reserved`."""
        self.opening: list[str] = []  # runs before torch is imported
        self.folders: dict[str, bool] = {}  # to import from, and whether each comes before the installed packages
        self.settings: list[str] = []  # run after the imports
        self.files: dict[str, bytes] = {}
        self.packages: set[str] = set()  # the top names of those that it imports
        self.local_files: dict[str, None] = {}  # that it imports, and that are part of no installed package
        self.copied: dict[str, None] = {}  # the functions and classes under test whose source it holds
        self.needs_a_fresh_process = False  # it sets something that torch reads as it is imported
        self._imports: dict[str, None] = {"import sys": None, "import torch": None}
        self._definitions: dict[str, None] = {}
        self._bound: dict[str, object] = {}  # what imports and definitions have given each name to
        self._reserved, self._variables = {*reserved, *_NOT_FOR_VARIABLES}, set[str]()
        self._own: dict[str, str] = {}

    @property
    def clashes(self) -> set[str]:
        """Names that a variable took before some code turned out to need them. Reserve them, and begin again."""
        return self._variables & self._bound.keys()

    def is_free_for(self, name: str, meaning: object) -> bool:
        return self._bound.get(name, meaning) == meaning

    def bind(self, name: str, meaning: object) -> None:
        if not self.is_free_for(name, meaning):
            raise NoScript(f"two things that it needs are both called `{name}`")
        self._bound[name] = meaning

    def add_import(self, statement: str, name: str | None = None) -> None:
        """`name` is what it binds, unless that is a package under its own name."""
        package = statement.split()[1].partition(".")[0]
        self.bind(name or package, statement if name else package)
        self.packages.add(package)
        self._imports[statement] = None

    def define(self, text: str) -> None:
        self._definitions[text.strip("\n")] = None

    def variable(self, wanted: str) -> str:
        """A new one."""
        base = identifier(wanted)
        names = chain([base], (f"{base}_{number}" for number in count(2)))
        name = next(n for n in names if not (n in self._reserved or n in self._variables or n in self._bound))
        self._variables.add(name)
        return name

    def code(self, template: str, /, **values: object) -> str:
        """Each `$name` is one of the `values`, or else a variable of the script's own. An empty value takes no line."""

        def value_of(name: str) -> str:
            if name not in values and name not in self._own:
                self._own[name] = self.variable(name)
            return str(values[name]) if name in values else self._own[name]

        def filled(line: str) -> str:
            margin = "\n" + line[: len(line) - len(line.lstrip())]
            return re.sub(r"\$([a-z_]+)", lambda match: value_of(match[1]).replace("\n", margin), line)

        lines = textwrap.dedent(template).strip("\n").splitlines()
        return "\n".join(text for line in lines if (text := filled(line)).strip() or not line.strip())

    def name(self, name: str, expression: str) -> str:
        """From now on `$name` is this expression. Gives the statement that defines it, unless it is a variable."""
        if expression.isidentifier() and name not in self._own:
            self._own[name] = expression
            return ""
        return self.code(f"${name} = $value", value=expression)

    def helper(self, name: str, template: str, /, **values: object) -> str:
        """Define a function of the script's own, once. Gives its name."""
        self.define(self.code(template, **values))
        return self.code(f"${name}")

    def text(self, title: str, body: str) -> str:
        statements = _merged(self._imports)
        standard = sorted(line for line in statements if _package(line) in sys.stdlib_module_names)
        others = sorted((line for line in statements if line not in standard), key=_place_among_others)
        folders = [
            f"sys.path.insert(1, {folder!r})" if is_first else f"sys.path.append({folder!r})"
            for folder, is_first in self.folders.items()
        ]
        head = [
            f'"""{title}\n\nIt exits with 1 while the fault is there, with 0 once it is mended, '
            'and with 2 on any other error.\n"""',
            joined(*sorted(standard, key=lambda line: line.startswith("from"))),
            joined(_OTHER_ERRORS, *folders, *self.opening),
            joined(*others),
            joined(*self.settings),
        ]
        ending = f'{body.strip()}\nprint("The fault does not show.")'
        blocks = ["\n\n".join(filter(None, head)), *self._definitions, ending]
        text = ("\n\n\n" if self._definitions else "\n\n").join(blocks)
        return re.sub(r"(?m)^ +$", "", text) + "\n"


def _merged(statements: Iterable[str]) -> list[str]:
    """Those that import from one module become one."""
    names: dict[str, list[str]] = {}
    for statement in statements:
        head, separator, name = statement.partition(" import ")
        names.setdefault(head + separator, []).append(name)
    return [head + ", ".join(sorted(each)) for head, each in names.items()]


def _package(statement: str) -> str:
    return statement.split()[1].partition(".")[0]


def _place_among_others(statement: str) -> bool:
    """torch comes first. The rest keep their order, since one may set up the next."""
    return _package(statement) != "torch"
