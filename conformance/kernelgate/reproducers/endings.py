"""The lines of a script around a call that raises, crashes, hangs, or should have been refused."""

import builtins
import math
import re
import signal

from kernelgate.model.findings import Finding, Kind
from kernelgate.reproducers.draft import Draft
from kernelgate.reproducers.memory import set_variable
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.script import joined
from kernelgate.spec.vocabulary import SANITIZERS

NOT_REFUSED = "not_refused"
_TELLING = 12  # characters of a message that tell it from others
_IN_A_CHILD = """
if os.fork():  # the call $does, so a child process makes it
    $status = os.waitstatus_to_exitcode(os.wait()[1])
    sys.exit($message if $status == $expected else 2 if $status else 0)
"""
_UNDER_THE_SANITIZER = """
if "watched" not in sys.argv:
    $tool = ["compute-sanitizer", "--tool", "$name", "--error-exitcode", "86"]
    $status = subprocess.run([*$tool, sys.executable, __file__, "watched"]).returncode
    sys.exit("FAULT: compute-sanitizer's $name reports errors" if $status == 86 else 2 if $status else 0)
"""


def ends_the_call(finding: Finding) -> bool:
    """Whether it is in the call itself, and not in what the call leaves behind."""
    is_fatal = finding.origin is not None and finding.kind != Kind.WRONG_FORM
    return is_fatal or finding.kind in (Kind.TIMEOUT, NOT_REFUSED) or finding.check in SANITIZERS


def around(draft: Draft, action: str) -> str:
    finding, script = draft.finding, draft.script
    if finding.kind == Kind.UNCHECKED_ERROR:
        action += f'\ntorch.ones(1, device="{draft.harness.device.torch.type}")  # the next launch finds the error'
    action = action if action.endswith(draft.wait) else joined(action, draft.wait)
    if finding.check in SANITIZERS:
        script.add_import("import subprocess")
        set_variable(script, "PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
        script.opening.append(draft.code(_UNDER_THE_SANITIZER, name=finding.check))
        return action
    if finding.kind == Kind.TIMEOUT:
        seconds = math.ceil(draft.harness.settings.timeout)
        _in_a_child(draft, "may never end", f"the call had not ended after {seconds} s", "-signal.SIGALRM")
        return joined(f"signal.alarm({seconds})", action, "signal.alarm(0)")
    if finding.kind == Kind.CRASH:
        _expect_a_crash(draft)
        return action
    return _expecting_a_refusal(draft, action) if finding.kind == NOT_REFUSED else _expecting_its_error(draft, action)


def _expect_a_crash(draft: Draft) -> None:
    origin = draft.finding.origin
    if not (origin and (found := re.fullmatch(r"status (-?\d+)", origin.type))):
        raise NoScript("the process vanished, and there is no telling how")
    if -(status := int(found[1])) in set(signal.Signals):
        name = signal.Signals(-status).name
        _in_a_child(draft, "kills its process", f"the process was killed by {name}", f"-signal.{name}")
        return
    if status in (0, 2):
        raise NoScript(f"it exits with the status {status}, which a script cannot tell from its own")
    _in_a_child(draft, "ends its process", f"the process exited with the status {status}", str(status))


def _in_a_child(draft: Draft, does: str, message: str, expected: str) -> None:
    for module in ("os", *["signal"] * ("signal" in expected)):
        draft.script.add_import(f"import {module}")
    draft.script.opening.append(draft.code(_IN_A_CHILD, does=does, message=f'"FAULT: {message}"', expected=expected))


def _expecting_its_error(draft: Draft, action: str) -> str:
    origin = draft.finding.origin
    assert origin
    words = max(re.split(r"DTYPE|(?<![A-Za-z])N(?![a-z])|N\b", origin.text), key=len).strip()[:80]
    caught = origin.type if isinstance(getattr(builtins, origin.type, None), type) else "Exception"
    error = draft.code("$error")
    conditions = [f"{words!r} not in str({error})"] * bool(words)
    conditions += [f"type({error}).__name__ != {origin.type!r}"] * (caught != origin.type and len(words) < _TELLING)
    # The end of a spoilt capture raises too, on top of the kernel's error. So does each Triton function on its way.
    if draft.finding.check == "graph" or origin.type == "CompilationError":
        caught, conditions = "Exception", [f"{words or origin.type!r} not in traceback.format_exc()"]
    text = """
        try:
            $action
        except $kind as $error:
            $others
            traceback.print_exc()
            sys.exit("FAULT: the call raised that error")
    """
    draft.script.add_import("import traceback")
    others = f"if {' or '.join(conditions)}:\n    raise" * bool(conditions)
    return draft.code(text, action=action, kind=caught, others=others)


def _expecting_a_refusal(draft: Draft, action: str) -> str:
    draft.script.add_import("import re")
    text = """
        try:
            $action
        except Exception as $error:
            $texts = [str($error), f"{type($error).__name__}: {$error}"]
            if not any(re.search($pattern, $text) for $pattern in $patterns for $text in $texts):
                raise
        else:
            sys.exit("FAULT: it accepted input that it must refuse")
    """
    return draft.code(text, action=action, patterns=repr(list(draft.harness.plan.rejections)))
