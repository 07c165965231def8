"""Lowers a convolution to jobs that V1's conv PE can hold."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.memory import up
from kfuzz.devices.zynq.mobile import v1_registers as registers
from kfuzz.devices.zynq.mobile.host import Host, Job, Tensor
from kfuzz.devices.zynq.mobile.operands import Convolution
from kfuzz.devices.zynq.mobile.v1_layout import (
    BIAS_BLOCK,
    BUFFER_WORDS,
    ROWS_AT_ONCE,
    WORD,
    capacity,
)
from kfuzz.devices.zynq.mobile.v1_packing import filter_bytes, place_bias_scale, place_filters
from kfuzz.devices.zynq.mobile.v1_registers import from_halves, pair_bits
from kfuzz.devices.zynq.pes import WindowAxis

_INPUTS: dict[str, type] = {"image": np.float16, "filter": np.int8, "bias_scale": np.float32}


def queue(host: Host, conv: Convolution, out: Tensor, *, deconv: bool = False) -> list[Tensor]:
    """Queue the jobs and return their outputs. After they run, `gather` joins those into `out`."""
    defects, count = host.defects, len(conv.filters)
    max_filters = capacity(filter_bytes(conv))
    if max_filters == 0:
        if "filter-too-long" in defects:
            reason = "the host divides the filters among jobs that hold none"
            raise Fault(reason, "division-by-zero", "filter capacity")
        raise Refusal(f"a filter may have at most {BUFFER_WORDS * WORD} weights")

    max_groups = max(max_filters // conv.group_filters, 1)
    if count > max_filters and (deconv or conv.groups > 1) and "over-capacity" in defects:
        max_groups, max_filters = conv.groups, count

    if _columns_that_fit(conv) == 0:
        if "window-too-large" not in defects:
            max_groups = min(max_groups, _unfolded_groups_that_fit(conv))
            conv = _unfolded(conv)
        elif out.image.width > 1:  # with a single column the vendor launches the job regardless
            reason = "the host divides the output row into blocks of no columns"
            raise Fault(reason, "division-by-zero", "block width")

    if conv.rows.pad > ROWS_AT_ONCE * conv.rows.stride and "pad-underflow" not in defects:
        conv = _with_rows_padded(conv)

    single_job = conv.groups <= max_groups and count <= max_filters
    parts = []
    for pack in conv.packs(max_groups):
        image = host.place("image", pack.pixels)
        for run in pack.runs(max_filters):
            part = out if single_job else host.tensor("partial output", run.out_shape)
            host.queue(_job(host, run, image, part))
            parts.append(part)
    return parts


def gather(host: Host, parts: list[Tensor], out: Tensor) -> None:
    if len(parts) > 1:  # a single job has written `out` itself
        host.concat(parts, out)


def _with_rows_padded(conv: Convolution) -> Convolution:
    """Turn the pad into real rows of zeros, which also quantise to zero."""
    pad, (height, width, channels) = conv.rows.pad, conv.pixels.shape
    pixels = np.zeros((height + 2 * pad, width, channels), np.float16)
    pixels[pad:-pad] = conv.pixels
    return conv._replace(pixels=pixels, rows=conv.rows._replace(pad=0))


def _unfolded(conv: Convolution) -> Convolution:
    """Copy each window into one pixel, so that a 1x1 kernel and one buffered row suffice."""
    rows, columns = conv.rows, conv.columns
    if min(conv.out_shape) < 1:  # a deconv's pad defects can leave no window, as the PE would find
        raise Fault("a job has an image without pixels", "invalid-job", "empty image")
    padded = np.pad(conv.pixels, ((rows.pad,) * 2, (columns.pad,) * 2, (0, 0)))
    windows = sliding_window_view(padded, (rows.kernel, columns.kernel, padded.shape[2]))
    windows = windows[:: rows.stride, :: columns.stride, 0]
    by_group = windows.reshape(*windows.shape[:4], conv.groups, -1).transpose(0, 1, 4, 2, 3, 5)
    return conv._replace(
        pixels=by_group.reshape(*windows.shape[:2], -1),
        filters=conv.filters.reshape(len(conv.filters), 1, 1, -1),
        rows=WindowAxis(1, 1, 0),
        columns=WindowAxis(1, 1, 0),
    )


def _unfolded_groups_that_fit(conv: Convolution) -> int:
    groups = _row_room(kernel_h=1) // int(conv.filters[0].size)
    if groups == 0:
        raise Refusal(f"the line buffer holds a window of at most {_row_room(1)} elements")
    return groups


def _row_room(kernel_h: int) -> int:
    """Return how many elements of each input row the line buffer holds, less one spare word."""
    return (BUFFER_WORDS // kernel_h - 1) * WORD


def _columns_that_fit(conv: Convolution) -> int:
    """Return the largest number of output columns whose input fits in the line buffer."""
    pixels = _row_room(conv.rows.kernel) // int(conv.pixels.shape[2])
    return max((pixels - conv.columns.kernel) // conv.columns.stride + 1, 0)


def _block_width(conv: Convolution, out_width: int, defects: Defects) -> int:
    fit = _columns_that_fit(conv)
    width = max(min(fit, out_width) // 2 * 2, 1)  # even, or a single column
    if fit + 1 == out_width and out_width % 2 == 0 and "window-off-by-one" in defects:
        width = out_width
    return width


def _prog_full_count(length: int, defects: Defects) -> int:
    """Return the threshold of the filter FIFO, which is filled two filters at a time."""
    pairs = BUFFER_WORDS // (2 * length // WORD)
    count = min(max(pairs - 1, 0), 1022)
    if pairs == 0 and "prog-full-underflow" in defects:
        count = registers.WORD  # the vendor's -1, in an unsigned register
    return count


def _job(host: Host, conv: Convolution, image: Image, result: Tensor) -> Job:
    rows, columns, out = conv.rows, conv.columns, result.image
    channels, pitch = image.channels, image.row_pitch
    count, length = len(conv.filters), filter_bytes(conv)

    block = _block_width(conv, out.width, host.defects)
    blocks = up(out.width, block) // block
    last = out.width - block * (blocks - 1)

    def words(width: int) -> int:
        return up(channels * (columns.kernel + (width - 1) * columns.stride), WORD) // WORD + 1

    command = registers.USE_BIAS
    if conv.relu:
        command |= registers.RELU

    advance = ROWS_AT_ONCE * rows.stride
    fields = {
        "scale_parameter": 0,
        "conv_image_pixel": from_halves(image.height, image.width),
        "conv_filter_pixel": from_halves(rows.kernel, columns.kernel),
        "conv_result_pixel": from_halves(out.height, out.width),
        "conv_pad_pixel": from_halves(rows.pad, columns.pad),
        "conv_step_pixel": from_halves(rows.stride, columns.stride),
        "conv_group_number": conv.groups,
        "conv_filter_number": count,
        "conv_channel_number": channels,
        "conv_image_scale": pair_bits(conv.image_pair),
        "conv_filter_scale": pair_bits(conv.filter_pair),
        "conv_filter_per_group": conv.group_filters,
        "conv_channel_per_group": channels // conv.groups,
        "conv_image_amount_per_row": pitch,
        "conv_image_one_pad_per_row": pitch + columns.pad * channels,
        "conv_filter_amount_all": length,
        "conv_result_amount_per_row": out.row_pitch,
        "conv_block_amount_per_row": columns.stride * block * channels,
        "conv_filter_pad_width_mul_ch": columns.pad * channels,
        "conv_image_amount_per_row_mul_win_f": pitch * ((advance - rows.pad) & registers.LOW),
        "conv_image_amount_per_row_mul_win": pitch * advance,
        "conv_image_block_num": blocks,
        "conv_image_block_len": words(block),
        "conv_image_block_len_last": words(last),
        "conv_image_win_cnt": block,
        "conv_image_win_cnt_last": last,
        "conv_res_row_data_align4_pad": (out.row_pitch - out.width * count) // 8,
        "conv_prog_full_cnt": _prog_full_count(length, host.defects),
        "conv_post_prog_full_cnt": max(512 // (up(count, 4) // 2) - 2, 0),
        "conv_fpga_bias_scale_len": up(conv.group_filters, BIAS_BLOCK) * conv.groups // 4,
        "conv_cmd": command,
    }
    addresses = {
        "image": image.address,
        "filter": place_filters(host, conv),
        "bias_scale": place_bias_scale(host, conv),
        "result": out.address,
    }
    return Job("conv", fields, addresses, _INPUTS, result)
