"""JSON Schemas for specs and policies, by which editors complete and check them; and for `run --json`."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from kernelgate.release.policy import PolicyFile
from kernelgate.report.verdicts import Line
from kernelgate.spec.model import SpecFile

MODELS: dict[str, type[BaseModel]] = {"spec": SpecFile, "policy": PolicyFile, "verdict": Line}


class _Plain(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])  # the model's defaults stand for "not given"


def schema(kind: str) -> str:
    body = MODELS[kind].model_json_schema(schema_generator=_Plain) | {"title": f"kernelgate {kind}"}
    return json.dumps({"$schema": GenerateJsonSchema.schema_dialect, **body}, indent=2) + "\n"
