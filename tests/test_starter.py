import json
import re
from pathlib import Path

import pytest
import yaml

from kernelgate import starter
from kernelgate.schemas import schema

ROOT = Path(__file__).parents[1]


def test_the_starter_passes_at_once_and_ships(command, tmp_path):
    assert command("kernelgate", "init", ".").status == 0
    assert "1 passed" in command("pytest", "tests/").output
    for part in "12":  # as its workflow does
        outcome = command("pytest", "conformance/", "--large", f"--shard={part}/2", f"--junitxml=reports/{part}.xml")
        assert outcome.status == 0, outcome.output
    assert command("kernelgate", "gate", "reports", "--policy=conformance/release.yaml").output.startswith("SHIP\n")
    assert list(yaml.safe_load((tmp_path / ".github/workflows/kernelgate.yml").read_text())["jobs"]) == [
        "shards",
        "gate",
    ]


def test_the_workflow_needs_nothing_that_a_fork_lacks(tmp_path):
    starter.write(tmp_path)
    text = (tmp_path / ".github/workflows/kernelgate.yml").read_text()
    assert not re.search(r"\b(vars|secrets)\.\w", text)
    assert yaml.safe_load(text)["env"] == {"KERNELGATE_SOURCE": ""}


def test_init_overwrites_nothing(command, write, tmp_path):
    mine = write("suite/conftest.py", "mine")
    assert command("kernelgate", "init", "suite").status == 4
    assert (list((tmp_path / "suite").iterdir()), mine.read_text()) == ([mine], "mine")


@pytest.mark.parametrize(("kind", "pattern"), [("spec", "specs/*.yaml"), ("policy", "conformance/*.yaml")])
def test_the_published_schema_is_current_and_fits_the_bundled_files(kind, pattern):
    published = json.loads((ROOT / f"schemas/{kind}.json").read_text())
    assert published == json.loads(schema(kind)), f"run: kernelgate schema {kind} > schemas/{kind}.json"
    jsonschema = pytest.importorskip("jsonschema")
    jsonschema.Draft202012Validator.check_schema(published)
    for path in ROOT.glob(pattern):
        jsonschema.validate(document := yaml.safe_load(path.read_text()), published)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"gird": {}}, published)
