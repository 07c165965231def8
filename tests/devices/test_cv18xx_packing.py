"""The packings at sizes that the recorded vectors do not reach."""

from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx import HOST_DEFECTS
from kfuzz.devices.cv18xx.commands import Axis
from kfuzz.devices.cv18xx.packing import Image, Packing
from kfuzz.devices.cv18xx.tensors import BF16


def test_strides_wrap_at_32_bits_as_they_do_in_cvimath():
    rows, columns = Axis(2, 8, 0, 0, 1, 0, 0), Axis(3, 6, 8, 7, 1, 0, 0)
    image = Image(BF16, 25, 291426, 52347, rows, columns, has_bias=True, eu_align=False)
    plan = Packing(image, 32, Defects(HOST_DEFECTS)).same_pad()
    # What cvm_reshape_channel_same_pad gave for this image on cv183x.
    assert plan.load_stride == (445782572, 445782572, 104694, 2)
    assert plan.source_stride == (2552012358, 445677878, 104694)
