"""Average and max pooling, along one, two or three axes."""
