"""Matrix products: matmul and the fully connected layer."""
