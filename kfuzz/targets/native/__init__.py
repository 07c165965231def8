"""C and C++ kernels as targets, run on this machine or through a command such as ssh."""
