"""Required by a spec, this keeps the engine to plain torch."""

from kernelgate.engine.memory import regions

regions.backend_on = lambda device: None
