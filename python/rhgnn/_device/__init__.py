"""The ops on devices other than the CPU: the CUDA kernels, and torch code to fall back on."""
