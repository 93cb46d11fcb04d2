"""Required by a spec, this keeps the engine to plain torch."""

from kernelgate.engine.device import fused

fused.fused_on = lambda device: None
