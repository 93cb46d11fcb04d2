"""Required by a spec, this makes the engine use its fused launches on the CPU, by emulating them."""

from kernelgate.engine.memory import regions

from .emulated_launches import launches

regions.backend_on = lambda device: launches
