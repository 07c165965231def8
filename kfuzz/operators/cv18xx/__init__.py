"""The depthwise and pooling kernels of Sophgo's CV18xx. All are bit exact."""
