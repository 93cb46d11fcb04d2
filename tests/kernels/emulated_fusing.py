"""Required by a spec, this makes the engine use its fused launches on the CPU, by emulating them."""

from kernelgate.engine.device import fused

from .emulated_launches import launches

fused.fused_on = lambda device: launches
