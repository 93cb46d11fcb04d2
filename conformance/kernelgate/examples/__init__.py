"""From example calls to a spec. `check(vary=)`, `kernelgate import` and `kernelgate record` all come here."""
