import json
import struct

import pytest

GATHER = {
    "name": "paged_sum",
    "axes": {
        "batch_size": {"type": "var"},
        "len_indptr": {"type": "var"},
        "num_kv_indices": {"type": "var"},
        "num_pages": {"type": "var"},
        "width": {"type": "const", "value": 8},
        "half": {"type": "expr", "expression": "width / 2"},
    },
    "constraints": ["len_indptr == batch_size + 1", "num_kv_indices == kv_indptr[-1].item()"],
    "inputs": {
        "cache": {"shape": ["num_pages", "width"], "dtype": "float32"},
        "kv_indptr": {"shape": ["len_indptr"], "dtype": "int32"},
        "kv_indices": {"shape": ["num_kv_indices"], "dtype": "int32"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"output": {"shape": ["batch_size", "half"], "dtype": "float32"}},
    "reference": """
import torch
def run(cache, starts, pages, scale):
    rows = [cache[pages[starts[b].item() : starts[b + 1].item()].long(), :4].sum(0) for b in range(len(starts) - 1)]
    return torch.stack(rows) * scale
""",
}
KERNEL = """
import torch
def run(cache, starts, pages, scale, out):
    owners = torch.arange(len(out)).repeat_interleave(starts.diff())
    out.zero_().index_add_(0, owners, cache[{pages}, :4]).mul_(scale)
"""


def solution(code, definition="paged_sum", path="main.py", **build):
    sources = [{"path": path, "content": code}]
    return json.dumps({"definition": definition, "spec": {"entry_point": f"{path}::run", **build}, "sources": sources})


@pytest.fixture
def grades(command, run, tmp_path):
    def grades(*words):
        outcome = command("kernelgate", "import", *words, "--device=cpu", "--output=out")
        assert outcome.status == 0, outcome.output
        run("out", "--json=verdicts.jsonl")
        lines = map(json.loads, (tmp_path / "verdicts.jsonl").read_text().splitlines())
        return {line["implementation"]: (line["grade"], len(line["faults_at_other_sizes"])) for line in lines}

    return grades


def test_workloads_get_their_saved_indices_and_solutions_their_outputs(write, grades, tmp_path):
    write("set/definitions/paged/sum.json", json.dumps(GATHER))
    header = json.dumps({"k": {"dtype": "I32", "shape": [4], "data_offsets": [0, 16]}}).encode()
    write("set/blob/a.safetensors", "").write_bytes(
        struct.pack("<Q", len(header)) + header + struct.pack("<4i", 5, 5, 5, 5)
    )
    saved = {"type": "safetensors", "path": "./blob/a.safetensors", "tensor_key": "k"}
    axes = {"batch_size": 2, "len_indptr": 3, "num_kv_indices": 4, "num_pages": 6}
    workload = {"axes": axes, "inputs": {"kv_indices": saved, "scale": {"type": "scalar", "value": 0.25}}}
    write("set/workloads/paged/sum.jsonl", json.dumps({"workload": workload}))
    solutions = {
        "right": solution(KERNEL.format(pages="pages")),
        "knows_the_data": solution(KERNEL.format(pages="torch.full_like(pages, min(5, len(cache) - 1))")),
        "ignores_pages": solution(KERNEL.format(pages=":len(pages)")),
        "returns": solution(GATHER["reference"], destination_passing_style=False),
        "no_function": solution("def other(): pass"),
        "escapes": solution("", path="../../escaped.py"),
    }
    for name, text in solutions.items():
        write(f"set/solutions/{name}.json", text)
    assert grades("set", "--kernel=set/solutions") == {
        "right": ("passed", 0),
        "knows_the_data": ("passed", 1),
        "ignores_pages": ("wrong", 0),
        "returns": ("passed", 0),
        "no_function": ("error", 0),
        "escapes": ("error", 0),
    }
    assert not list(tmp_path.rglob("escaped.py"))


@pytest.mark.slow
def test_custom_inputs_agree_with_each_other(write, grades):
    tensor = {"shape": ["n"], "dtype": "float32"}
    reference = """
import torch
def make(given, device):
    x = torch.randn(given["n"], device=device)
    return {"x": x, "negated": -x}
def run(x, negated):
    return x - negated
"""
    keys = {"axes": {"n": {"type": "var"}}, "inputs": {"x": tensor, "negated": tensor}, "outputs": {"y": tensor}}
    write(
        "op/definition.json",
        json.dumps({"name": "op", "reference": reference, "custom_inputs_entrypoint": "make"} | keys),
    )
    write(
        "op/workload.jsonl",
        json.dumps({"axes": {"n": 64}, "inputs": {name: {"type": "custom"} for name in keys["inputs"]}}),
    )
    write("right.py", "def run(x, negated): return 2 * x")
    write("wrong.py", "def run(x, negated, y): y.copy_(2 * negated)")
    assert grades("op/definition.json", "--kernel=right.py", "--kernel=wrong.py") == {
        "right": ("passed", 0),
        "wrong": ("wrong", 0),
    }


@pytest.mark.slow
def test_only_an_input_that_the_reference_assigns_may_be_written(write, grades):
    tensor = {"shape": ["n"], "dtype": "float32"}
    keys = {"axes": {"n": {"type": "var"}}, "inputs": {"x": tensor, "cache": tensor}, "outputs": {"y": tensor}}
    reference = write("right.py", "def run(x, cache):\n    cache[:] = x\n    return 2 * x").read_text()
    write("op.json", json.dumps({"name": "op", "reference": reference} | keys))
    write("wrong.py", "def run(x, cache): return x.mul_(2).clone()")
    assert grades("op.json", "--kernel=right.py", "--kernel=wrong.py") == {
        "right": ("passed", 0),
        "wrong": ("wrong", 0),
    }


@pytest.mark.slow
def test_a_wrong_eps_shows_even_behind_a_residual(write, grades):
    tensor = {"shape": ["n"], "dtype": "bfloat16"}
    keys = {"axes": {"n": {"type": "var"}}, "inputs": {"x": tensor, "r": tensor}, "outputs": {"y": tensor}}
    code = "def run(x, r):\n    t = x.float() + r\n    return (t * (t.square().mean() + 1e-5).rsqrt()).to(x.dtype)"
    write("op.json", json.dumps({"name": "op", "reference": code} | keys))
    write("right.py", code), write("wrong.py", code.replace("1e-5", "1e-6"))
    found = grades("op.json", "--kernel=right.py", "--kernel=wrong.py")
    assert found == {"right": ("passed", 0), "wrong": ("wrong", 0)}


@pytest.mark.slow
def test_a_softmax_with_no_maximum_fails_on_shifted_data(write, run, grades):
    tensor = {"shape": ["n"], "dtype": "float32"}
    keys = {"axes": {"n": {"type": "var"}}, "inputs": {"x": tensor}, "outputs": {"y": tensor}}
    reference = write("right.py", "def run(x): return x.softmax(0)").read_text()
    write("op.json", json.dumps({"name": "op", "reference": reference} | keys))
    write("wrong.py", "def run(x): return x.exp() / x.exp().sum()")
    assert grades("op.json", "--kernel=right.py", "--kernel=wrong.py")["right"] == ("passed", 0)
    assert run("out", "--case=*/wrong/magnitudes/*shifted").status == 1


@pytest.mark.slow
def test_a_sampler_is_judged_by_its_distribution(write, grades):
    reference = "import torch\ndef run(probs):\n    return torch.cat([torch.multinomial(row, 1) for row in probs])"
    keys = {
        "axes": {"batch_size": {"type": "var"}, "vocab_size": {"type": "const", "value": 50}},
        "inputs": {"probs": {"shape": ["batch_size", "vocab_size"], "dtype": "float32"}},
        "outputs": {"samples": {"shape": ["batch_size"], "dtype": "int64"}},
    }
    write("sample.json", json.dumps({"name": "sample", "reference": reference} | keys))
    write("mine/right.py", "def run(probs): return (probs / probs.clone().exponential_()).argmax(-1)")
    write("mine/greedy.py", "def run(probs): return probs.argmax(-1)")
    found = grades("sample.json", "--kernel=mine")
    assert (found["right"], found["greedy"][0]) == (("passed", 0), "wrong")


def test_what_cannot_be_imported_says_why(write, command, tmp_path):
    write("set/cut.json", json.dumps(GATHER)[:-9])
    write("set/codes.json", json.dumps(GATHER | {"inputs": {"codes": {"shape": ["width"], "dtype": "int32"}}}))
    write("set/dtype.json", json.dumps(GATHER | {"outputs": {"y": {"shape": ["width"], "dtype": "float3"}}}))
    outcome = command("kernelgate", "import", "set", "--output=out")
    assert outcome.status == 1 and not list(tmp_path.rglob("*.yaml"))
    for words in ("is no valid definition", "codes holds integers of unknown meaning", "float3"):
        assert words in outcome.output
