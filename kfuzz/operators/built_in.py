"""The built-in kernels, by the module that declares them, so that a run loads only its own."""

_BY_MODULE = {
    "cv18xx.depthwise": "depthwise depthwise_same depthwise_same_pad",
    "cv18xx.pooling": "avg_pool max_pool min_pool",
    "cv18xx.convolution": "conv conv_per_channel depthwise_per_channel",
    "cv18xx.matmul": "matmul",
    "cv18xx.elementwise": "add sub mul mac maximum minimum lookup",
    "zynq.convolution": "conv dwconv fc deconv",
    "zynq.elementwise": "scale ew_add bypass",
    "zynq.parts": "concat split",
    "zynq.pooling": "pool",
    "nn.conv.convolution": "conv1d conv2d conv3d conv_transpose2d",
    "nn.pool.pooling": "avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d",
    "nn.matmul.matmul": "matmul",
    "nn.matmul.fully_connected": "fully_connected",
    "nn.attention.attention": "attention",
    "nn.elementwise.binary": "add sub mul minimum maximum",
    "nn.elementwise.activation": "activation",
    "nn.reduce.reductions": "reduce_sum reduce_mean reduce_max",
    "nn.reduce.argmax": "argmax",
    "nn.reduce.cumsum": "cumsum",
    "nn.norm.softmax": "softmax",
    "nn.norm.layer_norm": "layer_norm rms_norm",
    "nn.layout.transpose": "transpose",
    "nn.layout.pad": "pad",
    "nn.layout.concat": "concat",
    "nn.layout.slice": "slice",
    "nn.layout.gather": "gather",
    "nn.layout.resize": "resize2d",
    "nn.convert.quantize": "quantize dequantize",
    "nn.convert.cast": "cast",
}
MODULE_OF = {
    f"{module.partition('.')[0]}.{operator}": f"kfuzz.operators.{module}"
    for module, operators in _BY_MODULE.items()
    for operator in operators.split()
}
