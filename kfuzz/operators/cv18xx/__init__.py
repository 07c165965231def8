"""The kernels of Sophgo's CV18xx."""
