"""The vendor defects of CV18xx. Search for a defect's name to find the code that models it."""

from collections.abc import Iterable

from kfuzz.core.errors import unknown
from kfuzz.core.known_issue import vendor_defect
from kfuzz.core.target import Defects

_SIMULATOR = "libcvicmodel of tpu-mlir 1.30.2"
_LIBRARY = "libcvikernel and libcvicmodel of tpu-mlir 1.30.2"
_SAME = "cvm_reshape_channel_same in cvimath ce8705f"
_SAME_PAD = "cvm_reshape_channel_same_pad in cvimath ce8705f"
_BOTH_PACKINGS = "both cvm_reshape_channel_same functions in cvimath ce8705f"
_MEASURED = "measured on the vendor's simulator, and never checked on silicon"
_PORTED = "ported from the vendor's source, and reproduced by running the port on the simulator"

_DEVICE = (
    vendor_defect(
        name="bf16-fill-integer",
        trigger="a bf16 convolution or average pool has padding or insertion, and ins_fp is not 0",
        effect="the bits of ins_fp are read as an integer, so 0x3F80 fills with 16256 instead "
        "of 1.0",
        repair="fills with the bf16 number that ins_fp encodes",
        origin=_SIMULATOR,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="max-pool-floor",
        trigger="every element in the window of an 8-bit max pool is below ins_val, as in [1, "
        "2] with ins_val 5",
        effect="the output is the fill value, even if the window holds no padding",
        repair="takes the maximum of the window alone",
        origin=_SIMULATOR,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="rounding-carry-wraps",
        trigger="an integer sum is exactly 2^31 - 1, and rshift is 1 with no multiplier",
        effect="adding the half that rounds the sum wraps around, so the output saturates to its "
        "lowest value instead of its highest",
        repair="rounds without a carry that can wrap",
        origin=_SIMULATOR,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="min-pool-bf16-as-bytes",
        trigger="a min pool on cv182x has bf16 data",
        effect="the library sends the 8-bit command, so bytes are pooled as uint8 and half of the "
        "output is never written",
        repair="sends the bf16 command, as the library for cv181x does",
        origin="cvk1822_tiu_min_pooling in libcvikernel of tpu-mlir 1.30.2",
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="per-channel-dilation-ignored",
        trigger="a per-channel depthwise on cv182x, cv181x or cv180x has a dilation over 1",
        effect="the window is not dilated, so [1, 2, 3] with a 1x2 kernel of ones and dilation_w 2 "
        "gives 3 instead of 4",
        repair="dilates the window, as cv183x does",
        origin=_SIMULATOR,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="per-channel-constant-signed",
        trigger="a per-channel depthwise on cv182x, cv181x or cv180x has an unsigned weight_const "
        "over 127",
        effect="the constant is read as signed, so 200 acts as -56",
        repair="reads it as unsigned, as cv183x does",
        origin=_SIMULATOR,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="silent-truncation",
        trigger="a stride, pad, insertion, dilation, shift or kernel size is over a limit that "
        "nothing checks",
        effect="the value loses the bits that overflow its register, so stride_w 16 acts as 0 "
        "on cv183x",
        repair="refuses the command",
        origin=_LIBRARY,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="illegal-aborts",
        trigger="a command breaks a limit that the library asserts, as a uint8 output without "
        "relu does",
        effect="an illegal command aborts the whole process",
        repair="refuses the command",
        origin=_LIBRARY,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="illegal-dropped",
        trigger="a command fails a check in the library for cv181x or cv180x, as stride_w 32 does",
        effect="the command is skipped but the submit succeeds, so the output holds stale data",
        repair="refuses the command",
        origin=_LIBRARY,
        certainty=_MEASURED,
    ),
    vendor_defect(
        name="mul-check-ignored",
        trigger="a mul with a multiplier fails a check in the library for cv181x or cv180x, as "
        "relu with an int16 output does",
        effect="the library prints an error but sends the command, which aborts, or runs on a "
        "shape that is truncated to 12 bits",
        repair="refuses the command",
        origin="cvkcv181x_tiu_mul_qm and its twin in libcvikernel of tpu-mlir 1.30.2",
        certainty=_MEASURED,
    ),
)

_HOST = (
    vendor_defect(
        name="packing-overread",
        trigger="the kernel is taller than stride_h, as with a 2x1 kernel on a 2x1 image",
        effect="the last band is loaded from beyond the image, which changes only garbage rows",
        repair="reserves the bytes beyond the image and zeroes them",
        origin=_SAME,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="packing-no-capacity-check",
        trigger="a band is too large for a lane, or too tall or wide for a command, as with a "
        "37x443 image on cv183x",
        effect="the packing reports success for a plan that cannot run",
        repair="refuses the case",
        origin=_BOTH_PACKINGS,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="packing-no-kernel-check",
        trigger="the kernel is larger than the padded image, as with a 1x3 kernel on a 1x1 image",
        effect="the packing reports success, but the output is all garbage or its size wraps, "
        "for example to a width of 4294967295",
        repair="refuses the case",
        origin=_BOTH_PACKINGS,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="packing-unaligned-strides",
        trigger="eu_align is 0 and a band's size is not a multiple of 16 bytes, as with a 1x1 "
        "image",
        effect="the plan has input strides that the depthwise command rejects",
        repair="aligns the strides whatever eu_align is",
        origin=_BOTH_PACKINGS,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="same-pad-band-stride",
        trigger="there are several channels and kernel_h is over 1, or several bands and "
        "stride_h is over 1",
        effect="every band after the first starts too early in the image, so valid outputs are "
        "wrong",
        repair="loads each channel separately, with the true distance between its bands",
        origin=_SAME_PAD,
        certainty=_PORTED,
    ),
    vendor_defect(
        name="same-pad-assert",
        trigger="stride_h does not divide height - kernel_h, as with stride_h 2 and a 1x1 "
        "kernel on a 2x1 image",
        effect="an assertion in the packing aborts the whole process",
        repair="refuses the case",
        origin=_SAME_PAD,
        certainty=_PORTED,
    ),
)

CATALOGUE = _DEVICE + _HOST
# These are in our port of the packing, so they can also be fixed on the vendor's simulator.
HOST_DEFECTS = frozenset(defect.name for defect in _HOST)
_NAMES = frozenset(defect.name for defect in CATALOGUE)


def defects_named(names: Iterable[str] | None) -> Defects:
    """Return the defects with these names, or all of them for None."""
    defects = Defects(_NAMES if names is None else names)
    if unknown_names := defects.present - _NAMES:
        raise unknown("defect", min(unknown_names), _NAMES)
    return defects
