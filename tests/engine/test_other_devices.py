"""Devices that are not at hand, as fakes that behave as their source says. None of this has run on such hardware."""

import contextlib
import textwrap
import types
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

import kernelgate
from kernelgate.engine.device import probes
from kernelgate.engine.device.devices import Device
from kernelgate.engine.memory import pages
from kernelgate.engine.outcomes import Skip
from kernelgate.engine.usercode import settings

KERNELS = Path(__file__).parents[1].joinpath("kernels")

PREAMBLE = f"""
import types, torch
from pathlib import Path
from kernelgate.by_path import import_file
fake = import_file(Path({str(KERNELS / "fake_device.py")!r}))
module = types.SimpleNamespace(**vars(fake), NPUGraph=fake.FAKEGraph, XPUGraph=fake.FAKEGraph)
def refuse(*_, **__): raise RuntimeError("not supported on this chip")
"""


@pytest.fixture
def on(judge, write):
    """Judges a kernel on a fake device of this type, once `change` has edited the device's module."""

    def on(kind, change, kernel="current_stream"):
        write("device.py", f"{PREAMBLE}{textwrap.dedent(change)}\nfake.install({kind!r}, module)")
        return judge(f"streams.py:{kernel}", kind, implementation={"requires": ["device.py"]})

    return on


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "change"), [("npu", "module._sleep = refuse"), ("xpu", "del module.default_stream")])
def test_streams_are_checked_without_sleep_and_without_a_named_default_stream(on, passed, kind, change):
    verdict = on(kind, change)
    assert passed(verdict) and {"stream", "graph"} <= set(verdict.checks)
    assert set(on(kind, change, "default_stream_after_waiting").failures) == {"stream", "graph"}


@pytest.mark.parametrize("function", ["Stream", "Event", "set_stream", "is_current_stream_capturing", "synchronize"])
def test_a_function_that_the_device_lacks_is_an_error_and_no_failure(on, function):
    verdict = on("npu", f"module.{function} = refuse")
    assert not verdict.failures
    assert "not supported on this chip" in verdict.error


@pytest.mark.parametrize("function", ["Event", "NPUGraph"])
def test_a_crash_in_the_engines_own_use_of_the_device_is_an_error_too(on, function):
    verdict = on("npu", f"import os\nmodule.{function} = os.abort")
    assert not verdict.failures and "SIGABRT" in verdict.error


@pytest.mark.parametrize("method", ["capture_begin = refuse", "capture_end = refuse", "replay = lambda self: None"])
def test_graphs_that_do_not_work_are_not_run_and_not_the_kernels_failure(on, passed, method):
    verdict = on("npu", f"class Broken(fake.FAKEGraph): {method}\nmodule.NPUGraph = Broken")
    assert passed(verdict)
    assert verdict.not_run["graph"].startswith("inconclusive")


class Replacing(TorchFunctionMode):
    def __init__(self, **methods):
        self.methods = methods

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return self.methods.get(function.__name__, function)(*args, **(kwargs or {}))


def test_the_oracle_moves_to_the_cpu_if_double_gives_fp32():
    def oracle_device():
        return Device("npu", types.SimpleNamespace(), torch.device("cpu", 0)).oracle_device

    assert oracle_device() == torch.device("cpu", 0)
    with Replacing(double=torch.Tensor.float):
        assert oracle_device() == torch.device("cpu")


def test_a_device_whose_storages_cannot_be_sliced_is_refused():
    def probe():
        probes.require_placement(Device("mps", types.SimpleNamespace(synchronize=lambda: None), torch.device("cpu")))

    probe()
    with Replacing(untyped_storage=lambda _: torch.UntypedStorage(1024)), pytest.raises(probes.UnusableDevice):
        probe()


def test_a_gfx_number_is_no_compute_capability(monkeypatch):
    module = types.SimpleNamespace(get_device_capability=lambda: (9, 4), get_device_name=lambda: "MI300X")
    device = Device("cuda", module, torch.device("cpu"))
    device.require_capability(9.0)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    device.require_capability(None)
    with pytest.raises(Skip, match="NVIDIA compute capability 9"):
        device.require_capability(9.0)


@pytest.mark.parametrize(("capability", "skips"), [((8, 9), True), ((9, 0), False), ((10, 3), False), ((12, 0), True)])
def test_a_capability_may_have_a_limit_on_each_side(capability, skips):
    module = types.SimpleNamespace(get_device_capability=lambda: capability, get_device_name=lambda: "it")
    with pytest.raises(Skip, match="needs compute capability") if skips else contextlib.nullcontext():
        Device("cuda", module, torch.device("cpu")).require_capability(9.0, 10.9)


@pytest.mark.parametrize("hip", [None, "6.4"])
def test_rocm_is_probed_and_nvidia_is_not(monkeypatch, hip):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "native")
    device = Device("cuda", types.SimpleNamespace(synchronize=lambda _: None), torch.device("cpu"))
    probes.require_placement(device)
    assert bool(probes.graph_problem(device)) == ("placement" in device.probed) == bool(hip)


@pytest.mark.parametrize(("answer", "is_mapped"), [((0, 1), True), ((0, 0), False), ((3, None), True)])
def test_pages_are_mapped_unless_the_driver_says_that_it_cannot(monkeypatch, request, answer, is_mapped):
    monkeypatch.setattr(pytest.importorskip("cuda.bindings.driver"), "cuDeviceGetAttribute", lambda *_: answer)
    pages._lacks_virtual_memory.cache_clear()
    request.addfinalizer(pages._lacks_virtual_memory.cache_clear)
    assert pages.is_mapped(torch.device("cuda", 0), pages.Placement.FENCED) == is_mapped


def test_workers_do_without_the_asynchronous_allocator(spec, run):
    code = """
        def kernel(x):
            assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == "backend:native,max_split_size_mb:64"
            return x * 2
    """
    outcome = run(spec(code=code), PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync,max_split_size_mb:64")
    assert outcome.status == 0, outcome.output


def test_the_asynchronous_allocator_is_blamed_in_a_callers_process(monkeypatch):
    def kernel(x):
        raise RuntimeError("it != ptr_info.end() INTERNAL ASSERT FAILED. ptr not found in ptr_info")

    with pytest.raises(AssertionError, match=r"not judged: .*cudaMallocAsync"):
        kernelgate.check(kernel, lambda x: x, (torch.ones(3),))
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync")
    assert "cudaMallocAsync" in probes.graph_problem(Device("cuda", types.SimpleNamespace(), torch.device("cpu")))


def test_blocking_launches_are_not_blamed_on_the_kernel(spec, run):
    outcome = run(spec("streams.py:waits_for_the_device", "fake"), CUDA_LAUNCH_BLOCKING="1")
    assert "inconclusive: CUDA_LAUNCH_BLOCKING is set" in outcome.output


@pytest.mark.parametrize("kind", ["cpu", "cuda", "xpu", "mps", "privateuseone"])
def test_autocast_is_restored_for_every_device_type(kind):
    dtype = torch.get_autocast_dtype(kind)
    with settings.Applied():
        torch.set_autocast_enabled(kind, True)
        torch.set_autocast_dtype(kind, torch.float64)
    assert (torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) == (False, dtype)


def test_a_backend_is_found_though_pytests_process_switched_autoloading_off(spec, run, write):
    backend = """
        import types, torch
        torch.utils.rename_privateuse1_backend("npu")
        module = types.ModuleType("npu")
        module.is_available = lambda: print("the backend was asked") or False
        torch._register_device_module("npu", module)
    """
    write("torch_npu.py", backend)
    outcome = run(spec("values.py:returns", "npu"), "-rA", "-o", "junit_logging=all", TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert "the backend was asked" in outcome.report.read_text()
