"""One file for each check in kernelgate.model.catalog, with one function:

    def check(harness: Harness) -> Iterator[Finding]

- It yields a finding for each thing that is wrong. If it ends with none, the check has passed.
- It raises NotRun if it could not reach a conclusion.
- It calls the kernel only through the harness, which reports stray writes by itself. If the kernel raises, that
  fails this check. If it crashes, hangs or faults the device, that fails `run` too.
- It may read `harness.first` and `harness.baseline`, and must not rely on any other check having run.
"""
