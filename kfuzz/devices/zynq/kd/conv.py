"""Lowers a layer to conv jobs: by splitting its filters, or by packing its groups."""

import math
from collections.abc import Iterator

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.zynq.kd import formats
from kfuzz.devices.zynq.kd.jobs import ConvFields
from kfuzz.devices.zynq.kd.layer import Layer
from kfuzz.devices.zynq.kd.program import Job, Program, Tensor, check_job_count
from kfuzz.devices.zynq.memory import up

FILTER_TOO_LONG = "one filter has more weights than the conv PE can hold"


def with_one_dilation(layer: Layer, defects: Defects) -> Layer:
    """Return an equivalent layer that has the same dilation on both axes.

    A job has only one dilation field, which is taken from `layer.rows`.
    """
    if layer.rows.dilation == layer.columns.dilation or "dilation-w" in defects:
        return layer
    # Dilation has no effect along an axis with a single tap.
    dilations = [axis.dilation for axis in (layer.rows, layer.columns) if axis.kernel > 1]
    return layer.with_dilation(max(math.gcd(*dilations), 1))


def lower(program: Program, layer: Layer, x: Tensor, out: Tensor) -> None:
    capacity = program.board.capacity(layer.depth)
    if capacity == 0:
        if "capacity-zero" in program.defects:
            reason = "the host divides by a filter capacity of 0"
            raise Fault(reason, "division-by-zero", "filter capacity")
        raise Refusal(FILTER_TOO_LONG)
    if layer.groups == 1:
        parts = [(part, x) for part in split_filters(layer, capacity)]
    else:
        parts = list(_pack_groups(program, layer, x, capacity))
    results = results_for(program, [part for part, _ in parts], out)
    for (part, image), result in zip(parts, results, strict=True):
        quantised = formats.quantise(part.weight, program.defects)
        table = formats.scale_bias(part.scale * quantised.ratios, part.bias)
        submit(program, part, quantised, table, image, result)
    if len(results) > 1:
        program.join(results, out)


def split_filters(layer: Layer, capacity: int) -> list[Layer]:
    if layer.filters <= capacity:
        return [layer]
    firsts = range(0, layer.filters, capacity)
    check_job_count(len(firsts))
    return [layer.part(first, capacity) for first in firsts]


def results_for(program: Program, parts: list[Layer], out: Tensor) -> list[Tensor]:
    """Return the tensor that each part's job writes.

    A single job writes `out` directly. Several jobs get a buffer each, which the caller joins.
    """
    if len(parts) == 1:
        return [out]
    return [program.result(p.out_h, p.out_w, p.filters, "output piece") for p in parts]


def _pack_groups(
    program: Program, layer: Layer, x: Tensor, capacity: int
) -> Iterator[tuple[Layer, Tensor]]:
    """Yield each job's filters and input. A group that exceeds the capacity is split by filter."""
    groups = layer.groups
    filters, channels = layer.filters // groups, layer.weight.shape[1]
    slots = up(filters, program.board.block)
    per_pack = _groups_per_pack(groups, slots, capacity, program.defects)
    firsts = range(0, groups, per_pack)
    check_job_count(len(firsts) * math.ceil(slots / capacity))
    for first in firsts:
        count = min(per_pack, groups - first)
        pack = layer.part(first * filters, count * filters, count)
        image = x if count == groups else program.scatter(x, first * channels, count * channels)
        if count == 1:
            for part in split_filters(pack, capacity):
                yield part, image
        else:
            yield pack, image


def _groups_per_pack(groups: int, slots: int, capacity: int, defects: Defects) -> int:
    """Return the number of groups in a pack.

    The driver estimates the number of packs, and divides the groups evenly among them.
    """
    packs, left_over = divmod(groups * slots, capacity)
    if slots > capacity:
        if "pack-large-group" in defects:
            if left_over:
                reason = "no number of packs is enough, so the search for one overflows"
                raise Fault(reason, "integer-overflow", "pack count")
            raise _empty_pack(groups - (packs - 1))
        return 1
    if left_over:
        # The driver searches for the smallest n with slots * (groups + n - 1) // n <= capacity.
        packs = slots * (groups - 1) // (capacity - slots + 1) + 1
    per_pack = math.ceil(groups / packs)
    last = groups - (packs - 1) * per_pack
    if last <= 0 and "pack-empty" in defects:
        raise _empty_pack(last)
    if per_pack * slots > capacity and "pack-capacity" in defects:
        return per_pack
    return min(per_pack, capacity // slots)


def _empty_pack(groups_left: int) -> Fault:
    if groups_left == 0:
        return Fault(
            "the host divides by the last pack's 0 groups", "division-by-zero", "last pack"
        )
    return Fault("a pack's filters are read from beyond the weights", "out-of-bounds", "weight")


def submit(
    program: Program,
    layer: Layer,
    quantised: formats.Quantised,
    scale_bias: Array,
    x: Tensor,
    out: Tensor,
) -> None:
    stride_h, stride_w = layer.strides(program.defects)
    fields = ConvFields(
        filter_num=layer.filters,
        group_num=layer.groups,
        dilation=layer.rows.dilation,
        kernel_h=layer.weight.shape[2],
        kernel_w=layer.weight.shape[3],
        stride_h=stride_h,
        stride_w=stride_w,
        image_channels=x.image.channels,
        image_h=x.image.height,
        image_w=x.image.width,
        pad_h=layer.rows.pad,
        pad_w=layer.columns.pad,
        relu=int(layer.relu),
    )
    packed = formats.conv_filter(quantised.filters, layer.groups, program.board.block)
    buffers = {
        "image": x.image.address,
        "image_scale": x.pair,
        "filter": program.constant("filter", packed),
        "filter_scale": quantised.pair,
        "scale_bias": program.constant("scale and bias", scale_bias),
    }
    program.submit(Job(fields, buffers, out))
