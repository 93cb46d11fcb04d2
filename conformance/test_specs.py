import kernelgate

suite = kernelgate.Suite("../specs")
