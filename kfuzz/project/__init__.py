"""The user's configuration, and the targets and kernels that it names."""
