"""Short scripts that show, with no kernelgate, each fault that it found in a released kernel."""
