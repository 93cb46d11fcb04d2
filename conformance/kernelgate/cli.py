"""The `kernelgate` command."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import kernelgate
from kernelgate.errors import SpecError, UsageError

BAD_SPEC, BAD_USAGE, NOTHING_JUDGED = 2, 4, 5

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
Specs = Annotated[list[str], typer.Argument(metavar="SPEC...", help="Spec files, folders or bundled names.")]


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """A conformance suite for accelerator kernels."""
    if version:
        print(f"kernelgate {kernelgate.__version__}")
        raise typer.Exit
    if not context.invoked_subcommand:
        raise UsageError(f"name a command\n\n{context.get_help()}")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def run(context: typer.Context) -> None:
    """Run the cases of SPEC... through pytest, whose options all work."""
    import pytest

    sys.path.append(str(Path.cwd()))  # `package.module:name` resolves as under `python -m kernelgate`
    settings = Path(__file__).parent / "plugin" / "standalone.ini"
    own = ["-c", str(settings), f"--rootdir={Path.cwd()}", "--noconftest"]
    plugins = ["-p", "kernelgate.plugin", "-p", "kernelgate.plugin.standalone"]
    raise typer.Exit(pytest.main([*own, *plugins, *context.args]))


@app.command("list")
def list_cases(
    specs: Specs,
    case: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Only these ids.")] = None,
    large: Annotated[bool, typer.Option("--large", help="Include the large grids.")] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Only the I-th of N parts.")] = None,
    kernel: Annotated[str | None, typer.Option(metavar="FUNCTION[@DEVICE]", help="As for `run`.")] = None,
) -> None:
    """Print case ids, one a line."""
    from kernelgate.spec import loading
    from kernelgate.spec.cases import expand
    from kernelgate.spec.selection import Selection, claim_name, parse_shard

    selection = Selection(case or (), large, None if shard is None else parse_shard(shard))
    candidate = None if kernel is None else loading.candidate(kernel, Path.cwd())
    names: dict[str, Path] = {}
    paths = [path for name in specs for path in loading.find(name, Path.cwd()) if claim_name(path, names)]
    loaded = map(loading.load, paths)
    cases = [case for spec in loaded for case in expand(spec.with_candidate(candidate) if candidate else spec)]
    if complaints := selection.complaints(cases):
        print(*complaints, sep="\n", file=sys.stderr)
        raise typer.Exit(NOTHING_JUDGED if len(complaints) == len(selection.patterns) else BAD_USAGE)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly in `| head`
    sys.stdout.writelines(f"{found.id}\n" for found in cases if selection.keeps(found))


def main() -> None:
    try:
        sys.exit(app(prog_name="kernelgate", standalone_mode=False))
    except SpecError as error:
        print(error, file=sys.stderr)
        sys.exit(BAD_SPEC)
    except UsageError as error:
        print(f"kernelgate: {error}", file=sys.stderr)
        sys.exit(BAD_USAGE)
    except Exception as error:
        # The parser's own errors would exit with 2, which here means a bad spec. Their class is
        # click's or a private copy, depending on typer's version.
        if not hasattr(error, "show"):
            raise
        error.show()
        sys.exit(BAD_USAGE)
