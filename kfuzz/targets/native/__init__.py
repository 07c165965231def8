"""C and C++ kernels as targets, on this machine or at the end of a command."""
