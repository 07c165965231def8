"""The two packings that fill idle lanes by cutting each channel into bands of rows."""

from typing import NamedTuple

from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx.chips import ALIGNMENT, LANE_BYTES, MAX_EXTENT
from kfuzz.devices.cv18xx.commands import Axis
from kfuzz.devices.cv18xx.tensors import Format, Quad, aligned, local_strides

_U32 = 2**32  # the vendor's shapes and strides are unsigned, so negative ones wrap


class Image(NamedTuple):
    """The input and window of a depthwise convolution that is to be packed."""

    format: Format
    channels: int
    height: int
    width: int
    rows: Axis
    columns: Axis
    has_bias: bool
    eu_align: bool


class Plan(NamedTuple):
    """The shapes and strides that a packing chooses."""

    load_shape: Quad
    load_stride: Quad
    source_shape: Quad  # n counts loads, each of which fills the next c lanes
    source_stride: tuple[int, int, int]
    weight_shape: Quad
    bias_shape: Quad
    output_shape: Quad


class Packing:
    """Plans how to cut one image into bands."""

    def __init__(self, image: Image, lanes: int, defects: Defects) -> None:
        self.image, self.lanes, self.defects = image, lanes, defects
        self.plan_is_invalid = False  # True if a defect let an invalid plan through

    def same(self) -> Plan:
        """Plan bands of equal height that tile the image. Each channel may end in garbage rows."""
        height, stride = self.image.height, self.image.rows.stride
        if height % stride:
            raise Refusal(f"stride_h {stride} does not divide the height, {height}")
        bands = self._bands(height // stride)
        return self._plan(bands, height // stride // bands, height // bands)

    def same_pad(self) -> Plan:
        """Plan bands that divide the valid output rows equally, so that no row is garbage."""
        image, stride = self.image, self.image.rows.stride
        travel = image.height - image.rows.kernel
        if travel % stride:
            reason = f"stride_h {stride} does not divide height - kernel_h, {travel}"
            if "same-pad-assert" in self.defects:
                raise Fault(f"the packing asserts: {reason}", "crash", "same_pad packing")
            raise Refusal(reason)
        out_rows = travel // stride + 1
        bands = self._bands(out_rows)
        band_out = out_rows // bands
        vendor_step = (band_out - 1) * stride + 1
        if vendor_step == 0:
            raise Refusal("the kernel is taller than the image")
        plan = self._plan(bands, band_out, vendor_step)

        # The vendor loads all bands at once, with one stride between them. That works only if it
        # is the true distance between bands, and also leads from a channel's last band to the
        # next channel's first. Otherwise the fix uses one load for each channel.
        step = band_out * stride
        wrong_band = bands > 1 and vendor_step != step
        wrong_channel = image.channels > 1 and bands * vendor_step != image.height
        if (wrong_band or wrong_channel) and "same-pad-band-stride" not in self.defects:
            row = image.width * image.format.size
            return plan._replace(
                source_shape=(image.channels, bands, *plan.load_shape[2:]),
                source_stride=(image.height * row, step * row % _U32, row),
            )
        return plan

    def _bands(self, out_rows: int) -> int:
        """Return the largest number of bands per channel that fits and divides `out_rows`."""
        channels = self.image.channels
        if channels > self.lanes:
            raise Refusal(f"{channels} channels do not fit {self.lanes} lanes")
        return next(d for d in range(self.lanes // channels, 0, -1) if out_rows % d == 0)

    def _plan(self, bands: int, band_out: int, step: int) -> Plan:
        """Plan bands that start `step` rows apart and give `band_out` output rows each."""
        image, rows, columns = self.image, self.image.rows, self.image.columns
        packed = image.channels * bands
        shape = (1, packed, (band_out - 1) * rows.stride + rows.kernel, image.width)
        row = image.width * image.format.size
        travel = columns.extent(image.width) - columns.kernel
        out_w = int(travel / columns.stride) + 1  # C's division, which rounds toward zero

        stride = local_strides(shape, image.format, self.lanes)
        unaligned = not image.eu_align and shape[2] * row % ALIGNMENT != 0
        if unaligned and "packing-unaligned-strides" in self.defects:
            stride = local_strides(shape, image.format, self.lanes, align=False)
            self.plan_is_invalid = True

        plan = Plan(
            load_shape=shape,
            load_stride=(stride[0] % _U32, stride[1] % _U32, *stride[2:]),
            source_shape=shape,
            source_stride=(packed * step * row % _U32, step * row % _U32, row),
            weight_shape=(1, packed, rows.kernel, columns.kernel),
            bias_shape=(2, packed, 1, 1),
            output_shape=(1, packed, band_out % _U32, out_w % _U32),
        )
        if travel < 0 or rows.kernel > image.height:
            if "packing-no-kernel-check" not in self.defects:
                raise Refusal("the kernel is larger than the padded image")
            self.plan_is_invalid = True
        elif reason := self._why_too_large(plan):
            if "packing-no-capacity-check" not in self.defects:
                raise Refusal(reason)
            self.plan_is_invalid = True
        return plan

    def _why_too_large(self, plan: Plan) -> str | None:
        """Describe the limit that a band exceeds, or return None if it fits."""
        planes = [shape[2:] for shape in (plan.load_shape, plan.weight_shape, plan.output_shape)]
        longest = max(max(h, w) for h, w in planes)
        if longest > MAX_EXTENT:
            return f"a band has a side of {longest}, over the limit of {MAX_EXTENT}"
        size = sum(aligned(h * w * self.image.format.size) for h, w in planes)
        if self.image.has_bias:
            size += ALIGNMENT
        if size > LANE_BYTES:
            return f"a band needs {size} bytes, and a lane has {LANE_BYTES}"
        return None
