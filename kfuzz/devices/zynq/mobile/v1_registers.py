"""V1's register map. Every register has 64 bits, and the names are the vendor's."""

from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array

INTERRUPT = 0x000
SCALE_PARAMETER = 0x080  # the last result's scale pair, with element 0 in the high half

LOW = 2**32 - 1
WORD = 2**64 - 1

RELU, USE_BIAS = 1, 2  # in conv_cmd; ew_cmd has only the first
TO_FLOAT32, FROM_FLOAT32 = 1, 2  # in convert_cmd
AVERAGE = 1 << 16  # in pooling_mode_reciprocal


class Pe(NamedTuple):
    """The registers of one PE."""

    interrupt: int  # the value of the interrupt register when a job is done
    command: str  # the field whose write starts a job
    addresses: dict[str, int]  # the offset of each buffer's address register
    fields: dict[str, int]  # the offset of each field's register


PES = {
    "bypass": Pe(
        interrupt=2,
        command="convert_cmd",
        addresses={"image": 0x408, "result": 0x410},
        fields={"convert_cmd": 0x400, "convert_length": 0x418},
    ),
    "pool": Pe(
        interrupt=8,
        command="pooling_cmd",
        addresses={"image": 0x808, "result": 0x810},
        fields={
            "pooling_cmd": 0x800,
            "pooling_image_pixel": 0x818,
            "pooling_window_size": 0x820,
            "pooling_result_pixel": 0x828,
            "pooling_pad_pixel": 0x830,
            "pooling_step_pixel": 0x838,
            "pooling_channel_number": 0x840,
            "pooling_image_amount_per_row": 0x848,
            "pooling_image_one_pad_per_row": 0x850,
            "pooling_image_two_pad_per_row": 0x858,
            "pooling_image_row_mul_window_height": 0x860,
            "pooling_image_row_mul_pad_height": 0x868,
            "pooling_image_row_mul_step_height": 0x870,
            "pooling_result_amount_align_32": 0x878,
            "pooling_result_amount_align_64": 0x880,
            "pooling_image_calcu_height": 0x888,
            "pooling_mode_reciprocal": 0x890,
            "pooling_image_padleft_skipwindow": 0x898,
        },
    ),
    "conv": Pe(
        interrupt=4,
        command="conv_cmd",
        addresses={"image": 0xC08, "filter": 0xC10, "bias_scale": 0xC18, "result": 0xC20},
        fields={
            "conv_cmd": 0xC00,
            "conv_image_pixel": 0xC28,
            "conv_filter_pixel": 0xC30,
            "conv_result_pixel": 0xC38,
            "conv_pad_pixel": 0xC40,
            "conv_step_pixel": 0xC48,
            "conv_group_number": 0xC50,
            "conv_filter_number": 0xC58,
            "conv_channel_number": 0xC60,
            "conv_filter_per_group": 0xC68,
            "conv_channel_per_group": 0xC70,
            "conv_image_amount_per_row": 0xC78,
            "conv_image_one_pad_per_row": 0xC80,
            "conv_filter_amount_all": 0xC90,
            "conv_result_amount_per_row": 0xC98,
            "conv_block_amount_per_row": 0xCA8,
            "conv_filter_pad_width_mul_ch": 0xCB0,
            "conv_image_amount_per_row_mul_win_f": 0xCB8,
            "conv_image_amount_per_row_mul_win": 0xCC0,
            "conv_image_block_num": 0xCC8,
            "conv_image_block_len": 0xCD0,
            "conv_image_block_len_last": 0xCD8,
            "conv_image_win_cnt": 0xCE0,
            "conv_image_win_cnt_last": 0xCE8,
            "conv_res_row_data_align4_pad": 0xCF8,
            "conv_prog_full_cnt": 0xD08,
            "conv_post_prog_full_cnt": 0xD10,
            "conv_fpga_bias_scale_len": 0xD20,
            "conv_image_scale": 0xD28,
            "conv_filter_scale": 0xD30,
        },
    ),
    "ew": Pe(
        # The vendor defines 0x10 for this PE but waits for 8, so we assume it shares that line.
        interrupt=8,
        command="ew_cmd",
        addresses={"image0": 0xF08, "image1": 0xF10, "result": 0xF18},
        fields={
            "ew_cmd": 0xF00,
            "ew_data_len": 0xF20,
            "ew_coefficient": 0xF28,
            "ew_image_pixel": 0xF30,
            "ew_image_amount_per_row": 0xF38,
        },
    ),
}


def from_halves(low: int, high: int) -> int:
    """Combine two 32-bit halves into one register value."""
    return (low & LOW) | ((high & LOW) << 32)


def halves(value: int) -> tuple[int, int]:
    """Return the low and the high 32 bits of a register value."""
    return value & LOW, value >> 32


def pair_bits(pair: Array) -> int:
    """Pack two float32 values into a register value, with the first in the low half."""
    return from_halves(*pair.view(np.uint32).tolist())


def bits_pair(value: int) -> Array:
    return np.array(halves(value), np.uint32).view(np.float32)
