pytest_plugins = ["kernelgate.plugin"]
