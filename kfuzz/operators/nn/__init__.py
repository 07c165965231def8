"""The standard operators, as ONNX, PyTorch and TensorFlow Lite have them."""
