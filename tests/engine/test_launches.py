"""The names of the kernels in a graph."""

import pytest
import torch

from kernelgate.engine.device import launches
from kernelgate.toolchains.cuda_launch import checked


def test_the_kernels_in_the_drivers_drawing_of_a_graph():
    drawing = r"""
        "graph_4_node_0"[style="bold" shape="record" label="{KERNEL
        | {ID | 0 (topoId: 1) | _Z5twicePKfPfi\<\<\<8,\{32,4\},0\>\>\>}
        | {cooperative | 0}
        }"];
        "graph_4_node_1"[style="bold" shape="record" label="{
        CONDITIONAL
        | {ID | 1 (topoId: 0)}
        | {True|graph_6}
        }"];
        "graph_6_node_0"[style="bold" shape="record" label="{KERNEL
        | {ID | 0 (topoId: 0) | in_the_body\<\<\<1,64,0\>\>\>}
        }"];
    """
    assert launches.in_drawing(drawing) == ("in_the_body", "twice")


def captured(work):
    graph, x = torch.cuda.CUDAGraph(keep_graph=True), torch.ones(64, 64, device="cuda")
    work(x)
    with torch.cuda.graph(graph):
        work(x)
    return graph


@pytest.mark.gpu
@pytest.mark.parametrize("is_conditional", [False, True])
def test_kernels_in_nested_graphs_are_named(is_conditional):
    from cuda.bindings import driver

    outer, inner = captured(torch.sin), captured(lambda x: x.softmax(-1).cumsum(0))
    names = {*launches.in_graph(outer.raw_cuda_graph()), *launches.in_graph(inner.raw_cuda_graph())}
    parent = driver.CUgraph(outer.raw_cuda_graph())
    if is_conditional:
        node, context = driver.CUgraphNodeParams(), checked(driver.cuCtxGetCurrent())
        node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node.conditional.handle = checked(driver.cuGraphConditionalHandleCreate(parent, context, 1, 1))
        node.conditional.type = driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_IF
        node.conditional.size, node.conditional.ctx = 1, context
        checked(driver.cuGraphAddNode(parent, None, None, 0, node))
        parent = node.conditional.phGraph_out[0]
    checked(driver.cuGraphAddChildGraphNode(parent, None, 0, driver.CUgraph(inner.raw_cuda_graph())))
    assert len(names) == 3 and set(launches.in_graph(outer.raw_cuda_graph())) == names
