"""The JSON of flashinfer-bench and of SOL-ExecBench, as far as it is used."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, StringConstraints, ValidationError, model_validator

from kernelgate.model.errors import UsageError, shown

M = TypeVar("M", bound=BaseModel)
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]\w*$")]  # these are written into code


class Axis(BaseModel):
    type: Literal["const", "var", "expr"]
    value: int | None = None
    expression: str | None = None


class Tensor(BaseModel):
    shape: list[Name | Annotated[str, StringConstraints(pattern=r"^\d+$")] | int] | None  # None for a scalar
    dtype: Name


class Definition(BaseModel):
    name: str
    axes: dict[Name, Axis]
    inputs: dict[Name, Tensor]
    outputs: dict[Name, Tensor]
    reference: str
    constraints: list[str] | None = None
    custom_inputs_entrypoint: Name | None = None


class Input(BaseModel):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""


class Workload(BaseModel):
    axes: dict[str, int]
    inputs: dict[str, Input] = {}

    @model_validator(mode="before")
    @classmethod
    def _out_of_a_trace(cls, line: Any) -> Any:
        return line.get("workload", line) if isinstance(line, dict) else line


def _inside(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts or not PurePosixPath(path).name:
        raise ValueError(f"{path!r} is no file inside the solution's folder")
    return path


class Source(BaseModel):
    path: Annotated[str, AfterValidator(_inside)]
    content: str


class Build(BaseModel):
    entry_point: Annotated[str, StringConstraints(pattern=r"^.+::[A-Za-z_]\w*$")]
    destination_passing_style: bool = True  # it takes its outputs as arguments
    binding: str | None = None
    compile_options: dict[str, list[str]] | None = None


class Solution(BaseModel):
    spec: Build
    sources: list[Source]


def parse(kind: type[M], text: bytes, file: Path) -> M:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        [first, *_] = error.errors()
        where = f"{'.'.join(map(str, first['loc']))}: " if first["loc"] else ""
        raise UsageError(f"{shown(file)} is no valid {kind.__name__.lower()}: {where}{first['msg']}") from None
