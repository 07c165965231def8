"""Packs the filters, biases and scales of one V1 conv job."""

import numpy as np

from kfuzz.core.errors import Fault
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.memory import up
from kfuzz.devices.zynq.mobile.host import Host
from kfuzz.devices.zynq.mobile.operands import Convolution
from kfuzz.devices.zynq.mobile.v1_layout import (
    BIAS_BLOCK,
    FILTER_BLOCK,
    WORD,
    bias_places,
    filter_slots,
)


def filter_bytes(conv: Convolution) -> int:
    return up(conv.filters[0].size, WORD)


def place_filters(host: Host, conv: Convolution) -> int:
    count, length = len(conv.filters), filter_bytes(conv)
    weights = np.zeros((count, length), np.int8)
    quantised = pes.quantise(conv.filters, conv.filter_pair[1])
    weights[:, : conv.filters[0].size] = quantised.reshape(count, -1)
    slots = filter_slots(conv.groups, conv.group_filters)

    room = conv.groups * up(conv.group_filters, FILTER_BLOCK)
    if room > up(count, FILTER_BLOCK) and "group-filter-truncated" in host.defects:
        room = up(count, FILTER_BLOCK)
        weights, slots = weights[slots < room], slots[slots < room]

    host.reserve(room * length)
    buffer = np.zeros((room // 2, length // WORD, 2, WORD), np.int8)
    buffer[slots // 2, :, slots % 2] = weights.reshape(len(slots), -1, WORD)
    return host.constant("filter", buffer)


def place_bias_scale(host: Host, conv: Convolution) -> int:
    count, group_room = len(conv.filters), up(conv.group_filters, BIAS_BLOCK)
    places = bias_places(conv.groups, conv.group_filters)

    copied = count
    # The vendor computes the last group's size as a remainder, and divides by the padded size.
    tail = count % group_room
    padded_groups = conv.groups > 1 and group_room > conv.group_filters
    if padded_groups and tail != conv.group_filters and "group-bias-tail" in host.defects:
        copied = count - conv.group_filters + tail
        if copied > count:
            reason = f"the host copies {copied} biases and scales from arrays of {count}"
            raise Fault(reason, "heap-buffer-overflow", "the last group's biases")

    values = np.zeros(2 * conv.groups * group_room, np.float32)
    values[places[:copied]] = conv.bias[:copied]
    values[places[:copied] + 4] = conv.scale[:copied]

    ungrouped = 2 * up(count, BIAS_BLOCK)
    if len(values) > ungrouped and "group-bias-truncated" in host.defects:
        values = values[:ungrouped]
    return host.constant("bias_scale", values)
