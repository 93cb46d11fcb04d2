"""The `kernelgate` command."""

import gc
import io
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import kernelgate
from kernelgate.model.errors import (
    BAD_SPEC,
    BAD_USAGE,
    NOTHING_JUDGED,
    OracleError,
    SpecError,
    UsageError,
    printable,
    unknown,
)
from kernelgate.model.narrator import narrating
from kernelgate.model.verdict import Settings, checked_build_id, time_limit
from kernelgate.report import targets

if TYPE_CHECKING:
    from kernelgate.cases.expansion import Case
    from kernelgate.cases.selection import Selection

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
Reports = Annotated[list[Path], typer.Argument(metavar="REPORT", help="JUnit files, or folders of them.")]
Specs = Annotated[list[str], typer.Argument(metavar="SPEC", help="Spec files, folders or bundled names.")]
Patterns = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Only these ids.")]
Large = Annotated[bool, typer.Option("--large", help="Include the large grids.")]
Kernel = Annotated[str | None, typer.Option(metavar="FUNCTION[@DEVICE]", help="As for `run`.")]
KernelOptions = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="As for `run`.")]
BuildId = Annotated[str | None, typer.Option(metavar="TEXT", help="Accept reports of this build only.")]
Output = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the specs.")]
Seed = Annotated[int, typer.Option(metavar="N", help="The data's seed.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="The limit on each call of a kernel.")]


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


_PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


@app.command(context_settings=_PASS_ON, add_help_option=False)
def run(context: typer.Context) -> None:
    """Run the cases of SPEC... through pytest, whose options all work."""
    _pytest(context)


@app.command(context_settings=_PASS_ON, add_help_option=False)
def bench(context: typer.Context) -> None:
    """As `run`, and then time the kernels that pass."""
    _pytest(context, "--kernelgate-bench")


@app.command(context_settings=_PASS_ON, add_help_option=False)
def explore(context: typer.Context) -> None:
    """Search for failures among the shapes, layouts and values that SPEC... does not list. Takes `run`'s options."""
    _pytest(context, "-p", "kernelgate.plugin.explore")


@app.command(context_settings={"allow_interspersed_args": False})
def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="Such as python serve.py, or pytest.")],
    kernel: Annotated[
        list[str] | None, typer.Option(metavar="FUNCTION", help="With none, list what is called.")
    ] = None,
    oracle: Annotated[list[str] | None, typer.Option(metavar="FUNCTION", help="One for each --kernel.")] = None,
    extends: Annotated[list[str] | None, typer.Option(metavar="SPEC", help="Take the oracle from this spec.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder for the specs.")] = None,
    max_calls: Annotated[int, typer.Option(min=1, metavar="N", help="For each kernel and process.")] = 1000,
    max_data: Annotated[int, typer.Option(min=0, metavar="MIB", help="Room for real values.")] = 512,
) -> None:
    """Run a command, and write a spec of the calls that it makes to each kernel. Exit as the command does."""
    if not kernel and (oracle or extends):
        raise UsageError("--oracle and --extends need a --kernel")
    from kernelgate.record.command import list_calls, record

    if not kernel:
        raise typer.Exit(list_calls(command))
    if not output:
        raise UsageError("--kernel needs --output DIR, the folder for its spec")
    limits = {"most_calls": max_calls, "most_bytes": max_data << 20}
    raise typer.Exit(record(command, kernel, oracle or [], extends or [], output, limits))


@app.command("import")
def import_problems(
    problems: Annotated[list[Path], typer.Argument(metavar="PROBLEM", help="Files, or folders of them.")],
    output: Output,
    kernel: Annotated[list[Path] | None, typer.Option(metavar="PATH", help="A candidate, or a folder of them.")] = None,
    device: Annotated[str, typer.Option(metavar="TYPE", help="Where the candidates run.")] = "cuda",
    other_sizes: Annotated[bool, typer.Option("--other-sizes", help="Also for a format that names no axes.")] = False,
    in_eval_mode: Annotated[bool, typer.Option("--eval", help="Run KernelBench's models only in eval mode.")] = False,
) -> None:
    """Write specs from KernelBench problems, or from flashinfer-bench's and SOL-ExecBench's definitions."""
    from kernelgate.problems.command import import_problems

    raise typer.Exit(import_problems(problems, kernel or [], output, device, other_sizes, not in_eval_mode))


@app.command("list")
def list_cases(
    specs: Specs,
    case: Patterns = None,
    large: Large = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Only the I-th of N parts.")] = None,
    kernel: Kernel = None,
    kernel_option: KernelOptions = None,
) -> None:
    """Print case ids, one a line."""
    from kernelgate.cases.selection import Selection, parse_shard

    selection = Selection(case or (), large, None if shard is None else parse_shard(shard))
    cases = _selected(_cases(specs, kernel, kernel_option, selection, needs_kernel=False), selection)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly in `| head`
    sys.stdout.writelines(f"{found.id}\n" for found in cases)


@app.command()
def audit(specs: Specs, case_seed: Seed = Settings.seed) -> None:
    """List typical faults that a spec would let through: exit 1 if there is one. Needs no kernel and no GPU."""
    from kernelgate.spec import loading, lookup

    paths = dict.fromkeys(path for name in specs for path in lookup.find(name, Path.cwd()))
    loaded = list(map(loading.load, paths))
    from kernelgate.audit.command import audit

    raise typer.Exit(int(audit(loaded, case_seed)))


@app.command()
def shrink(
    spec: Annotated[str, typer.Argument(metavar="SPEC", help="A spec file, a folder or a bundled name.")],
    case: Annotated[str, typer.Option(metavar="ID", help="The failing case. Of a pattern, the first that fails.")],
    check: Annotated[str | None, typer.Option(help="The check to keep failing; by default, the first.")] = None,
    max_runs: Annotated[int, typer.Option(min=0, metavar="N", help="Try at most this many cases.")] = 500,
    kernel: Kernel = None,
    kernel_option: KernelOptions = None,
    case_seed: Seed = Settings.seed,
    case_timeout: Timeout = Settings.timeout,
    large: Annotated[bool, typer.Option("--large", help="Let a pattern match large grids.")] = False,
) -> None:
    """Find the smallest case that still fails the same check, and print its row."""
    from kernelgate.cases.selection import Selection, only_id
    from kernelgate.search.shrink.command import shrink
    from kernelgate.spec.vocabulary import CHECKS

    if check not in (None, *CHECKS):
        raise UsageError(unknown("check", check, CHECKS))
    settings = Settings(case_seed, time_limit(case_timeout))
    selection = Selection([case], large or only_id(case) is not None)
    cases = _cases([spec], kernel, kernel_option, selection)
    chosen = _selected(cases, selection)
    raise typer.Exit(shrink(chosen, cases, settings, check, max_runs))


@app.command()
def gate(
    reports: Reports,
    policy: Annotated[Path, typer.Option(metavar="FILE", help="The release policy.")],
    build_id: BuildId = None,
    junitxml: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write one merged JUnit file.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the verdict as Markdown.")] = None,
) -> None:
    """Say whether the release may ship: exit 0 if so, 1 if not."""
    from kernelgate.release import gate
    from kernelgate.release import policy as policies
    from kernelgate.report import junit

    if junitxml and any(junitxml.resolve().is_relative_to(path.resolve()) for path in reports):
        raise UsageError(f"{junitxml} would be among the reports that it merges; write it elsewhere")
    if junitxml and markdown and junitxml.resolve() == markdown.resolve():
        raise UsageError(f"--junitxml and --markdown both name {junitxml}")
    checked_build_id(build_id)
    with narrating("holding the reports against the policy"):
        rules = policies.load(policy)
        decision = gate.decide(found := junit.read(reports, build_id), rules)
    if junitxml:
        targets.check("--junitxml", junitxml, targets.MERGED, [*found.paths, *rules.files])
    if markdown:
        targets.check("--markdown", markdown, targets.MARKDOWN, [*found.paths, *rules.files])
    print(text := decision.text())
    if junitxml:
        refusal = (decision.blockers[0].text, text) if decision.blockers else None
        targets.write(junitxml, junit.merged(found, refusal))
    if markdown:
        targets.write(markdown, decision.markdown().encode())
    raise typer.Exit(int(bool(decision.blockers)))


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(help="A report, or a folder of them.")],
    new: Annotated[Path, typer.Argument(help="Likewise.")],
    limit: Annotated[int, typer.Option(min=0, help="Cases to list for each kind of change.")] = 20,
    slower: Annotated[float, typer.Option(min=0, metavar="PERCENT", help="A change of time to allow.")] = 5,
) -> None:
    """Say what changed between two releases: exit 1 on a regression."""
    from kernelgate.release import decision, diff
    from kernelgate.report.junit import read

    with narrating("reading the reports"):
        before, after = read([old]), read([new])
    if problems := before.problems + after.problems:
        raise UsageError("cannot compare: " + "\n".join(problems))
    regressions, changes = diff.compare(before, after, slower / 100)
    print("REGRESSED" if regressions else "No regression." if changes else "No change.")
    sys.stdout.writelines(f"{line}\n" for line in decision.lines([*regressions, *changes], examples=limit))
    raise typer.Exit(int(bool(regressions)))


@app.command()
def report(
    reports: Reports,
    output: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="Lead with this policy's verdict.")] = None,
    build_id: BuildId = None,
) -> None:
    """Write one HTML page that needs no network. Exit 1 if a report could not be read."""
    from kernelgate.release import gate, page
    from kernelgate.release import policy as policies
    from kernelgate.report.junit import read

    checked_build_id(build_id)
    with narrating("making the page"):
        rules = policies.load(policy) if policy else None
        found = read(reports, build_id)
        decision = gate.decide(found, rules) if rules else None
        targets.check("--output", output, targets.PAGE, [*found.paths, *(rules.files if rules else ())])
        targets.write(output, page.render(found, decision).encode(errors="backslashreplace"))
    print(*found.problems, f"wrote {output}", sep="\n")
    raise typer.Exit(int(bool(found.problems)))


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write a one-line test, a small spec and a CI workflow."""
    from kernelgate import starter

    print(*starter.write(folder), sep="\n")
    print(f"\nRun it: cd {shlex.quote(str(folder))} && pytest tests/ conformance/")


@app.command()
def schema(
    kind: Annotated[str, typer.Argument(help="spec, policy, or verdict for a line of `run --json`.")] = "spec",
) -> None:
    """Print a JSON Schema, for editors."""
    from kernelgate import schemas

    if kind not in schemas.MODELS:
        raise UsageError(unknown("schema", kind, schemas.MODELS))
    print(schemas.schema(kind), end="")


def pytest_arguments() -> list[str]:
    """With these, pytest takes specs in place of test files, and ignores the current project's settings."""
    settings = Path(__file__).parent / "plugin" / "standalone.ini"
    own = ["-c", str(settings), f"--rootdir={Path.cwd()}", "--noconftest"]
    return [*own, "-p", "kernelgate.plugin", "-p", "kernelgate.plugin.standalone"]


def _print_help(context: typer.Context) -> None:
    """pytest's own would bury kernelgate's options among hundreds."""
    from kernelgate.plugin import explore, flags

    usage = f"kernelgate {context.info_name} SPEC... [options]\n\n{context.command.help}"
    print(flags.help_text(usage, explore.FLAGS if context.info_name == "explore" else {}))


def _pytest(context: typer.Context, *own: str) -> None:
    if {"-h", "--help"} & set(context.args):
        _print_help(context)
        return
    from kernelgate.worker import head_start

    arguments = [*own, *context.args]
    targets.outdate_pytests_report(arguments)
    head_start.begin()
    import pytest

    raise typer.Exit(pytest.main([*pytest_arguments(), *arguments]))


def _cases(
    names: list[str], kernel: str | None, options: list[str] | None, selection: "Selection", needs_kernel: bool = True
) -> "list[Case]":
    from kernelgate.cases.selection import Roster
    from kernelgate.spec import loading, lookup

    roster = Roster(loading.optional_candidate(kernel, Path.cwd(), options or ()), needs_kernel)
    found = (lookup.find(name, Path.cwd()) for name in names)
    specs = [spec for paths in found for path in paths if (spec := roster.admit(path, is_named=len(paths) == 1))]
    for warning in dict.fromkeys([*roster.warnings, *(warning for spec in specs for warning in spec.warnings)]):
        print(printable(f"warning: {warning}"), file=sys.stderr)
    with narrating("listing the cases"):
        return [case for spec in specs for case in selection.cases_of(spec)]


def _selected(cases: "list[Case]", selection: "Selection") -> "list[Case]":
    if complaints := selection.complaints(cases):
        print(*complaints, sep="\n", file=sys.stderr)
        raise typer.Exit(NOTHING_JUDGED if len(complaints) == len(selection.patterns) else BAD_USAGE)
    return list(filter(selection.keeps, cases))


def _allow_any_text() -> None:
    """Specs and reports are UTF-8 in any locale, so names and messages may hold any letter."""
    # In an ASCII locale, Python can neither read an accent in an argument nor open a file that has one. Its UTF-8 mode
    # can be set only as it starts. The program that `record` runs must get its user's environment, though.
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1" and sys.argv[1:2] != ["record"]:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error has


def main() -> None:
    _allow_any_text()
    sys.path.append(str(Path.cwd()))  # `package.module:name` resolves as under `python -m kernelgate`
    gc.set_threshold(100_000)  # cases and reports are many small objects that last, and few of them are garbage
    if sys.argv[1:2] in (["gate"], ["report"], ["diff"]):
        gc.disable()
    if sys.argv[1:2] in (["gate"], ["report"]):
        targets.outdate_verdicts(sys.argv[2:])
    try:
        sys.exit(app(prog_name="kernelgate", standalone_mode=False))
    except (SpecError, OracleError) as error:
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
