"""The catalogue of CV18xx defects. Search for a name to find the one place where it acts."""

from kfuzz.core.known_issue import vendor_defect

_SIMULATOR = "libcvicmodel of tpu-mlir 1.30.2"
_LIBRARY = "libcvikernel and libcvicmodel of tpu-mlir 1.30.2"
_SAME = "cvm_reshape_channel_same in cvimath ce8705f"
_SAME_PAD = "cvm_reshape_channel_same_pad in cvimath ce8705f"
_BOTH_PACKINGS = "both cvm_reshape_channel_same functions in cvimath ce8705f"
_MEASURED = "measured on the vendor's simulator; unknown on silicon"
_PORTED = "ported from the vendor's source, and reproduced with it on the simulator"

_DEVICE = (
    vendor_defect(
        name="bf16-fill-integer",
        trigger="a bf16 depthwise or average pool pads or inserts, with ins_fp other than 0",
        effect="the bits of ins_fp are taken for an integer, so 0x3F80 fills with 16256",
        repair="fills with the bf16 that ins_fp encodes",
        origin=_SIMULATOR,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="max-pool-floor",
        trigger="every element of an 8-bit max pool's window is below the pad value",
        effect="the pad value comes out, though the window holds no padding",
        repair="takes the maximum of the window alone",
        origin=_SIMULATOR,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="silent-truncation",
        trigger="a stride, pad, insertion, dilation, shift or kernel size is over a limit "
        "that nothing checks",
        effect="the command runs with the bits that fit its register",
        repair="refuses the command",
        origin=_LIBRARY,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="illegal-aborts",
        trigger="an illegal command meets an assertion",
        effect="the process aborts",
        repair="refuses the command",
        origin=_LIBRARY,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="illegal-dropped",
        trigger="an illegal command fails a check in the library for cv181x or cv180x",
        effect="the command is left out and the caller is told nothing, so the output is stale",
        repair="refuses the command",
        origin=_LIBRARY,
        certainty=_MEASURED,
    ),
)

_HOST = (
    vendor_defect(
        name="packing-overread",
        trigger="the kernel is taller than stride_h",
        effect="the last band is loaded from beyond the image; only garbage rows show it",
        repair="reserves those bytes and zeroes them",
        origin=_SAME,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="packing-no-capacity-check",
        trigger="a band is too large for a lane, or too tall or wide for a command",
        effect="the packing reports success for a plan that cannot run",
        repair="refuses the case",
        origin=_BOTH_PACKINGS,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="packing-no-kernel-check",
        trigger="the kernel is larger than the padded image",
        effect="the packing reports success, with an output size that wraps or is all garbage",
        repair="refuses the case",
        origin=_BOTH_PACKINGS,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="packing-unaligned-strides",
        trigger="eu_align is 0 and a band's size is not a multiple of 16 bytes",
        effect="the plan has input strides that the depthwise rejects",
        repair="aligns the strides whatever eu_align is",
        origin=_BOTH_PACKINGS,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="same-pad-band-stride",
        trigger="several channels with kernel_h over 1, or several bands with stride_h over 1",
        effect="bands after the first start too early in the image, and valid outputs are wrong",
        repair="loads each channel separately, with the true distance between its bands",
        origin=_SAME_PAD,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="same-pad-assert",
        trigger="stride_h does not divide height - kernel_h",
        effect="the process aborts",
        repair="refuses the case",
        origin=_SAME_PAD,
        certainty=_PORTED,
    ),
)

CATALOGUE = _DEVICE + _HOST
# These live in our port of the packing, so they can be repaired over the vendor's simulator too.
HOST_DEFECTS = frozenset(defect.name for defect in _HOST)
