import json
import subprocess
import sys
from pathlib import Path

import pytest

from kernelgate.schemas import schema

SCHEMA = json.loads((Path(__file__).parents[2] / "schemas/verdict.json").read_text())
PROBLEM = """
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.linear, self.norm = nn.Linear(width, 8), nn.{norm}

        def forward(self, x):
            return self.norm(self.linear(x.relu()))

    def get_inputs():
        return [torch.rand(16, 32)]

    def get_init_inputs():
        return [32]
"""
CANDIDATE = """
    import os, torch, torch.nn.functional as F
    from torch import nn

    class ModelNew(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.{linear}, self.norm = nn.Linear(width, 8), nn.{norm}

        def forward(self, x):
            return {result}
"""
RIGHT = "self.norm(self.linear(x.clamp(min=0)))"


def candidate(result=RIGHT, linear="linear", norm="LayerNorm(8)"):
    return CANDIDATE.format(result=result, linear=linear, norm=norm)


@pytest.fixture
def imported(command):
    return lambda *words: command("kernelgate", "import", *words, "--device", "cpu", "--output", "out")


@pytest.fixture
def verdicts(run, tmp_path):
    jsonschema = pytest.importorskip("jsonschema")

    def verdicts(*words):
        outcome = run("out", "--json", "verdicts.jsonl", *words)
        lines = list(map(json.loads, (tmp_path / "verdicts.jsonl").read_text().splitlines()))
        for line in lines:
            jsonschema.validate(line, SCHEMA)
        return outcome, {line["implementation"]: line for line in lines}

    return verdicts


def test_each_candidate_gets_its_own_grade(write, imported, verdicts):
    write("problem.py", PROBLEM.format(norm="LayerNorm(8)"))
    candidates = {
        "right": ("passed", candidate()),
        "renamed": ("passed", candidate("self.norm(self.dense(x.relu()))", linear="dense")),
        "no_relu": ("wrong", candidate("self.norm(self.linear(x))")),
        "no_affine": ("wrong", candidate("F.layer_norm(self.linear(x.relu()), [8])")),
        "rounds": ("imprecise", candidate("self.norm(self.linear(x.relu().half().float()))")),
        "patches_torch": ("wrong", candidate("x[:, :8] * 0") + "\n    nn.LayerNorm.forward = lambda self, x: x * 0"),
        "syntax": ("error", "class ModelNew(:"),
        "no_class": ("error", "x = 1"),
        "exits": ("error", "import sys; sys.exit(0)"),
        "constructor": ("error", candidate(norm="Missing()")),
    }
    for name, (_, code) in candidates.items():
        write(f"candidates/{name}.py", code)
    assert imported("problem.py", "--kernel", "candidates").status == 0
    outcome, lines = verdicts()
    assert {name: line["grade"] for name, line in lines.items()} == {
        name: grade for name, (grade, _) in candidates.items()
    }
    assert outcome.status == 1
    assert "/values/" in lines["no_relu"]["faults"][0]["smallest"]
    assert "/parameters/" in lines["no_affine"]["faults"][0]["smallest"]


@pytest.mark.slow
def test_a_candidate_need_not_name_its_parameters_as_the_problem_does(write, imported, verdicts):
    write("problem.py", PROBLEM.format(norm="LayerNorm(8)"))
    normed, new = "F.layer_norm(self.dense(x.relu()), [8])", "ParameterList([torch.ones(1, 8), torch.zeros(1, 8)])"
    candidates = {
        "right": ("passed", candidate(f"{normed} * self.norm[0] + self.norm[1]", "dense", new)),
        "divides": ("wrong", candidate(f"{normed} / self.norm[0] + self.norm[1]", "dense", new)),
        "has_none": ("wrong", candidate(normed, "dense", "Identity()")),
        "from_zero": (
            "passed",
            candidate(f"{normed} * (1 + self.norm[0]) + self.norm[1]", "dense", new).replace("ones", "zeros"),
        ),
    }
    for name, (_, code) in candidates.items():
        write(f"candidates/{name}.py", code)
    imported("problem.py", "--kernel", "candidates")
    outcome, lines = verdicts()
    assert {name: line["grade"] for name, line in lines.items()} == {name: c[0] for name, c in candidates.items()}
    assert lines["from_zero"]["cases"]["skipped"] == 1 and "shares no `parameters`" in outcome.output
    assert "shares no `parameters`" in lines["from_zero"]["not_judged"][0]


@pytest.mark.slow
def test_weights_that_were_folded_stay_and_others_are_loaded(write, imported, verdicts):
    write("problem.py", PROBLEM.format(norm="LayerNorm(8)"))
    doubling = "LayerNorm(8); self.linear.weight.data *= 2"
    write("mine/folded.py", candidate("self.norm(self.linear(x.relu() / 2))", norm=doubling))
    write("mine/doubled.py", candidate(norm=doubling))
    write("mine/redrawn.py", candidate(norm="LayerNorm(8); self.linear.reset_parameters()"))
    imported("problem.py", "--kernel", "mine")
    grades = {name: line["grade"] for name, line in verdicts()[1].items()}
    assert grades == {"folded": "passed", "doubled": "wrong", "redrawn": "passed"}


@pytest.mark.slow
def test_a_candidate_whose_name_starts_with_a_digit_gets_a_reproducer(write, imported, run, tmp_path):
    write("problem.py", PROBLEM.format(norm="LayerNorm(8)"))
    write("1_mine-v2.py", candidate(f"{RIGHT} + 1"))
    imported("problem.py", "--kernel", "1_mine-v2.py")
    run("out", "--case", "*/example/*", "--save-failures", "saved")
    [script] = tmp_path.glob("saved/*/reproduce.py")
    assert subprocess.run([sys.executable, script]).returncode == 1
    write("1_mine-v2.py", candidate())
    assert subprocess.run([sys.executable, script]).returncode == 0


@pytest.mark.slow
def test_a_fault_at_another_size_is_reported_apart(write, imported, verdicts):
    write("problem.py", PROBLEM.format(norm="LayerNorm(8)"))
    write("fixed.py", candidate(f"{RIGHT} * (len(x) == 16)"))
    imported("problem.py", "--kernel", "fixed.py", "--other-sizes")
    outcome, lines = verdicts("-n2")
    [fault] = lines["fixed"]["faults_at_other_sizes"]
    assert (lines["fixed"]["grade"], lines["fixed"]["faults"], fault["grade"]) == ("passed", [], "wrong")
    assert outcome.status == 1 and "problem/fixed has a fault only at other sizes" in outcome.output


@pytest.mark.slow
def test_folders_are_matched_by_name_and_a_broken_problem_stops_no_other(write, imported, verdicts):
    write("problems/level1/1_Batch.py", PROBLEM.format(norm="BatchNorm1d(8)"))
    write("problems/level1/12_Dropout.py", PROBLEM.format(norm="Dropout()"))
    write("problems/level1/3_Crash.py", "import os\nos.abort()  # get_inputs")
    write("problems/level1/4_Alone.py", PROBLEM.format(norm="ReLU()"))
    # It uses the batch's statistics, as training mode does, and keeps no running ones.
    batch = "F.batch_norm(self.linear(x.relu()), None, None, self.norm.weight, self.norm.bias, True)"
    write("mine/1_Batch", candidate(batch, norm="BatchNorm1d(8)"))
    write("mine/level_1_problem_12_sample_0_kernel.py", candidate(norm="Identity()") + "\n    import helper")
    for name in ("helper.py", "3_Crash/try.py", "stray.py"):
        write(f"mine/{name}", "")
    outcome = imported("problems", "--kernel", "mine")
    assert outcome.status == 1 and "helper" not in outcome.output
    for words in (
        "3_Crash.py: not imported: its process ended",
        "stray.py: not imported",
        "runs in eval mode",
        "over 1 problem",
    ):
        assert words in outcome.output
    outcome, lines = verdicts()
    assert {line["spec"]: line["grade"] for line in lines.values()} == {"1_Batch": "passed", "12_Dropout": "passed"}


@pytest.mark.slow
def test_eval_mode_shows_a_candidate_that_ignores_running_statistics(write, imported, verdicts):
    write("problem.py", PROBLEM.format(norm="BatchNorm1d(8)"))
    batch = "F.batch_norm(self.linear(x.relu()), None, None, self.norm.weight, self.norm.bias, True)"
    write("mine/batch.py", candidate(batch, norm="BatchNorm1d(8)"))
    write("mine/right.py", candidate(norm="BatchNorm1d(8)"))
    assert imported("problem.py", "--kernel", "mine", "--eval").status == 0
    assert {name: line["grade"] for name, line in verdicts()[1].items()} == {"batch": "wrong", "right": "passed"}


@pytest.mark.slow
def test_a_candidate_with_a_path_for_eval_mode_is_judged_there_too(write, imported, verdicts):
    write("problem.py", PROBLEM.format(norm="BatchNorm1d(8)"))
    normed = "F.batch_norm(self.linear(x.relu()), {}, self.norm.weight, self.norm.bias, {})".format
    candidates = {
        "right": ("passed", normed("self.norm.running_mean, self.norm.running_var", "self.training")),
        "has_one_mode": ("passed", normed("None, None", True) + "  # as in self.training"),
        "refuses": ("passed", f"{RIGHT} if self.training else refuse()\n    def refuse(): raise ValueError('no')"),
        "new_statistics": ("wrong", normed("torch.zeros(8), torch.ones(8)", "self.training")),
        "breaks": ("wrong", f"{RIGHT} if self.training else undefined"),
    }
    for name, (_, result) in candidates.items():
        write(f"mine/{name}.py", candidate(result, norm="BatchNorm1d(8)"))
    imported("problem.py", "--kernel", "mine")
    lines = verdicts()[1]
    assert {name: line["grade"] for name, line in lines.items()} == {name: c[0] for name, c in candidates.items()}
    assert lines["new_statistics"]["faults"][0]["smallest"].endswith("training=false,parameters=moved")


@pytest.mark.slow
def test_an_answer_that_cancels_only_in_eval_mode_is_no_error(write, imported, verdicts):
    vanishing = "(y := {}) if self.training else ((y := {}) + 1e9) - 1e9".format
    result = "self.norm(self.linear(x.relu()))"
    write("problem.py", PROBLEM.format(norm="LayerNorm(8)").replace(result, vanishing(result, result)))
    write("right.py", candidate(vanishing(RIGHT, RIGHT)))
    imported("problem.py", "--kernel", "right.py")
    outcome, lines = verdicts("-v")
    assert "/eval/" in outcome.output and lines["right"]["grade"] == "passed", outcome.output


@pytest.mark.slow
def test_an_edited_spec_is_never_replaced_and_the_gate_sees_a_changed_problem(write, imported, run, command, tmp_path):
    problem = write("problem.py", PROBLEM.format(norm="LayerNorm(8)"))
    write("right.py", candidate())
    imported("problem.py")
    assert imported("problem.py", "--kernel", "right.py").status == 0
    spec = tmp_path / "out/problem.yaml"
    spec.write_text(edited := "# mine\n" + spec.read_text())
    outcome = imported("problem.py")
    assert outcome.status == 1 and "has edits of yours" in outcome.output and spec.read_text() == edited

    write("release.yaml", "version: 1\nspecs: [out]")
    assert run("out", "--build-id=1").status == 0
    assert command("kernelgate", "gate", "report.xml", "--policy=release.yaml").status == 0
    problem.write_text(problem.read_text().replace("rand(16", "randn(16"))
    assert command("kernelgate", "gate", "report.xml", "--policy=release.yaml").status == 1


def test_a_run_that_judged_nothing_is_no_pass_and_json_replaces_no_other_file(spec, write, run, tmp_path):
    path, notes = spec("values.py:returns"), write("notes.txt", "mine")
    assert run(path, "--json", notes).status == 4 and notes.read_text() == "mine"
    run(path, "--json=verdicts.jsonl", "--dry-run")
    line = json.loads((tmp_path / "verdicts.jsonl").read_text())
    assert line["grade"] == "error" and line["not_judged"][0].startswith("dry run")


def test_the_published_schema_of_a_verdict_is_current():
    assert json.loads(schema("verdict")) == SCHEMA, "run: kernelgate schema verdict > schemas/verdict.json"
