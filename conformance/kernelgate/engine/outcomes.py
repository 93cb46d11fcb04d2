"""The ways in which a case, a check or a call ends early."""

from kernelgate.model.findings import Finding, Grade, Kind, Origin


class Skip(Exception):
    """This machine cannot run the case."""


class LeftOut(Skip):
    """The case needs features that the kernel lacks."""

    def __init__(self, features: list[str], verb: str, hint: str = "") -> None:
        super().__init__(f"left out: the kernel {verb} no {' or '.join(f'`{name}`' for name in features)}{hint}")
        self.features = tuple(features)


class NotRun(Exception):
    """A check cannot be made on this case, or reached no conclusion. It is reported with this reason, not as passed."""


class CallFailed(Exception):
    """A call of the kernel gave nothing to judge."""

    kind: Kind
    origin: Origin
    grade = Grade.WRONG  # a check that asked for something extra may make it `limited`
    call = "a later call"  # its label

    def finding(self, check: str, before: str = "", after: str = "") -> Finding:
        return Finding(check, self.kind, None, f"{before}{self}{after}", self.origin, self.grade)


class WrongForm(CallFailed):
    """The result is not the outputs that the spec describes."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.kind, self.origin = Kind.WRONG_FORM, Origin.of(self)


class KernelRaised(CallFailed):
    """The kernel's code raised `error`, or faulted its device."""

    def __init__(self, message: str, kind: Kind, error: BaseException) -> None:
        super().__init__(message)
        self.kind, self.origin, self.error = kind, Origin.of(error), error

    @property
    def may_be_refusal(self) -> bool:
        """It is none if the kernel cannot be imported or compiled, runs out of memory, exits, or returns."""
        is_accident = self.kind in (Kind.IMPORT_ERROR, Kind.COMPILE_ERROR, Kind.OUT_OF_MEMORY, Kind.UNCHECKED_ERROR)
        return isinstance(self.error, Exception) and not is_accident
