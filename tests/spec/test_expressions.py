from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.model.errors import Place, SpecError
from kernelgate.spec.document import Node
from kernelgate.spec.expressions import Expression

SCOPE = {"a": 7, "b": -3, "shape": [2, 5], "dtype": "float16"}


def node(text):
    return Node(text, Place(Path("spec.yaml"), 1), text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[cdiv(a, 2), round_up(a, 4), abs(b), len(shape), sum(shape), min(a, b), max(shape)]", [4, 8, 3, 2, 7, -3, 5]),
        ("shape[:1] + [shape[-1] * 2]", [2, 10]),
        ("dtype in [bf16, torch.float16] and dtype == 'float16'", True),
        ("edges if 1 < a <= 7 else normal", "edges"),
        ("a is not null and true", True),
        ("2 ** -2", 0.25),
    ],
)
def test_values(text, value):
    assert Expression.of(node(text))(SCOPE) == value


def test_a_slice():
    assert Expression.of_slice(node("[..., a - 1:, 0]"))(SCOPE) == [..., slice(6, None), 0]


@pytest.mark.parametrize(
    "text",
    [
        *("a.real", "().__class__", "open('x')", "eval('1')", "(lambda: 1)()", "[c for c in shape]", "f'{a}'"),
        *("(c := 1)", "{1: 2}", "max(shape, key=abs)", "min(*shape)", "a is 7", "'%9999999999d' % a", "1j", "b ** 0.5"),
        *("10 ** 10 ** 10", "1 << 10 ** 12", "[0] * 10 ** 12", "[[0] * 9999] * 9999", "'a' * 10 ** 12"),
        *("-" * 1500 + "1", "(" * 900 + ")" * 900, "1" + "+1" * 5000),
    ],
    ids=lambda text: text[:30],
)
def test_code_and_costly_arithmetic_are_refused(text):
    with pytest.raises(SpecError):
        Expression.of(node(text))(SCOPE)


def compound(inner):
    operators = st.sampled_from(["+", "-", "*", "//", "%", "/", "<", ">=", "==", "!=", "and", "or"])
    return st.one_of(
        st.builds("({} {} {})".format, inner, operators, inner),
        st.builds("({} < {} <= {})".format, inner, inner, inner),
        st.builds("({} if {} else {})".format, inner, inner, inner),
        st.builds("({} {})".format, st.sampled_from(["-", "not"]), inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
    )


@given(st.recursive(st.sampled_from(["a", "b", "0", "1", "16", "0.5"]), compound))
def test_an_expression_means_what_it_does_in_python(text):
    try:
        expected = eval(text, dict(SCOPE))
    except ZeroDivisionError:
        with pytest.raises(SpecError, match="zero"):
            Expression.of(node(text))(SCOPE)
    else:
        assert repr(Expression.of(node(text))(SCOPE)) == repr(expected)
