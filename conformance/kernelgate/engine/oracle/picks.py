"""A random output, such as dropout's, is judged by the oracle's answer for the picks that the kernel made."""

import math
from collections.abc import Mapping

from torch import Tensor

from kernelgate.engine.oracle.forms import Form
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.model.errors import OracleError
from kernelgate.spec.plans import gradient_of, upstream_of
from kernelgate.tolerance.rates import Rates


def rates_of(names: list[str], code: SpecCode, forms: Mapping[str, Form]) -> dict[str, Rates]:
    """Empty if the picks are known."""
    names = [name for name in names if name in code.plan.forward.outputs]  # a gradient follows from their picks
    if not names or code.picks:
        return {}
    code.answers()
    for name in set(names) - code.offered.keys():
        raise OracleError(f"{name}: for floats, the rule 'distribution' needs kernelgate.OneOf(..., rates=...)")
    return {name: Rates(name, code.offered[name], forms[name][1]) for name in names}


def read(drawn: Mapping[str, Tensor], rates: Mapping[str, Rates], code: SpecCode) -> tuple[SpecCode, dict[str, Tensor]]:
    """The oracle with these outputs' picks, and the elements that they leave open.

    A gradient is left open wherever an unsure pick reaches it.
    """
    readings = {name: rates[name].read(got) for name, got in drawn.items()}
    code = code.varied(picks={name: reading.picks for name, reading in readings.items()})
    unsure = {name: reading.blurred for name, reading in readings.items()}
    for name, reading in readings.items():
        if name in code.plan.upstreams and reading.unsure.any():
            upstream = code.draw.inputs[upstream_of(name)]
            marked = upstream.masked_fill(reading.unsure.to(upstream.device) & (upstream != 0), math.nan)
            for index in range(len(rates[name].rates)):
                picks = reading.picks.masked_fill(reading.unsure, index)
                answers = code.varied({upstream_of(name): marked}, {name: picks}).answers()
                for each in map(gradient_of, code.plan.differentiated):
                    unsure[each] = answers[each].isnan() | unsure.get(each, False)
    return code, {name: where for name, where in unsure.items() if where.any()}
