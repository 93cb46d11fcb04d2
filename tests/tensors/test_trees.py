"""Walking nested values, and finding the tensors that share memory."""

import collections
import dataclasses
import itertools
import re
import types

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kernelgate
from kernelgate.tensors import views
from kernelgate.tensors.trees import leaves, map_leaves, root_of, tensors_in

Pair = collections.namedtuple("Pair", "a b")
Record = dataclasses.make_dataclass("Record", ["a", "b"], frozen=True)


def nestings(items):
    keyed = st.dictionaries(st.text("a.['", max_size=2), items, max_size=3)
    pairs = st.builds(Pair, items, items) | st.builds(Record, items, items) | st.tuples(items, items)
    return st.lists(items, max_size=3) | keyed | keyed.map(collections.OrderedDict) | pairs


@given(st.recursive(st.integers(), nestings, max_leaves=8), st.booleans())
def test_each_path_leads_to_its_leaf_and_mapping_keeps_the_nesting(value, records):
    found = leaves("value", value, records)
    assert all(eval(path, {"value": value}) is leaf and root_of(path) == "value" for path, leaf in found.items())
    assert map_leaves(lambda path, _: found[path], "value", value, records) == value
    assert leaves("value", map_leaves(lambda path, _: path, "value", value, records), records) == {p: p for p in found}


def test_tensors_are_found_in_modules_and_through_cycles():
    owner = types.SimpleNamespace(layers=[torch.nn.Linear(2, 2)], kind=torch.nn.Linear, step=lambda: None)
    owner.layers[0].owner = owner
    assert list(tensors_in("x", Record(owner, torch.ones(1)))) == ["x.a.layers[0].weight", "x.a.layers[0].bias", "x.b"]


@st.composite
def a_view(draw, storage):
    dtype, rank = draw(st.sampled_from([torch.uint8, torch.int16, torch.int32])), draw(st.integers(0, 2))
    shape, strides = (draw(st.tuples(*[st.integers(low, 4)] * rank)) for low in (1, 0))
    return storage.view(dtype).as_strided(shape, strides, draw(st.integers(0, 8)))


def bytes_of(view):
    indices = itertools.product(*map(range, view.shape))
    elements = (
        view.storage_offset() + sum(i * s for i, s in zip(index, view.stride(), strict=True)) for index in indices
    )
    return {element * view.itemsize + byte for element in elements for byte in range(view.itemsize)}


@given(st.lists(a_view(torch.zeros(256, dtype=torch.uint8)), min_size=2, max_size=3))
def test_views_share_elements_if_they_share_a_byte_and_their_cover_has_them_all(some):
    taken = list(map(bytes_of, some))
    assert views.share_elements(some) == any(a & b for a, b in itertools.combinations(taken, 2))
    cover = views.cover(some)
    assert cover.is_contiguous() and set().union(*taken) <= bytes_of(cover)


@dataclasses.dataclass(eq=False)
class Node:
    value: torch.Tensor
    others: list = dataclasses.field(default_factory=list)


def ring(first, second):
    node = Node(first)
    node.others += [Node(second, [node]), node]
    return node


class Outputs(dict):
    pass


@pytest.mark.filterwarnings("ignore:.*no other data could be made")
def test_check_takes_an_argument_that_holds_itself():
    def kernel(node, factor=1):
        assert node.others[1] is node is node.others[0].others[0]
        return node.value + factor * node.others[0].value

    node = ring(torch.arange(5.0), torch.ones(5))
    kernelgate.check(kernel, kernel, (node,))
    with pytest.raises(AssertionError, match="accuracy"):
        kernelgate.check(lambda node: kernel(node, 2), kernel, (node,))


@pytest.mark.parametrize(
    ("pack", "path"),
    [(ring, "output.others[0].value"), (lambda a, b: Outputs(a=a, more=Outputs(b=b)), "output['more']['b']")],
)
def test_check_opens_a_result_that_holds_itself_or_is_a_subclass_of_dict(pack, path):
    x = torch.arange(5.0)
    kernelgate.check(lambda x: pack(x + x, -x), lambda x: pack(2 * x, -x), (x,))
    with pytest.raises(AssertionError, match=re.escape(path)):
        kernelgate.check(lambda x: pack(x + x, x + 0), lambda x: pack(2 * x, -x), (x,))
