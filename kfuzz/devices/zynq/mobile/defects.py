"""The catalogue of V1 and V2 defects. Search for a name to find the one place where it acts."""

from kfuzz.core.known_issue import vendor_defect

_V1 = "src/fpga/V1 of Paddle-Lite 0b9b111177"
_V2 = "src/fpga/V2 of Paddle-Lite c6c8d605b6"
_BOTH = f"{_V1}, and V2 of c6c8d605b6"

_CRASH = "the vendor's host code crashed, or a sanitizer stopped it"
_VALUE = "the wrong value or short buffer was recorded from the vendor's host code"
_HARDWARE = "the job was recorded from the vendor's host code; its harm is assumed"
_HARMLESS = "recorded from the vendor's host code; no output of the modelled PE changes"

_SHARED = (
    vendor_defect(
        name="fc-chw-order",
        trigger="an fc has several channels and several pixels",
        effect="the weights stay channel by channel, so they meet the wrong inputs",
        repair="interleaves the weights' channels, as the image's are",
        origin=f"{_BOTH}; V1 fixed in 111d156d2f",
        certainty=f"{_VALUE}, with the operator's shape check lifted",
    ),
    vendor_defect(
        name="zero-filter",
        trigger="every weight is 0",
        effect="the filter's pair is (0, inf), and V1 casts NaN to int8; only a trace shows it",
        repair="sends the pair of a largest weight of 1",
        origin=_BOTH,
        certainty=_HARMLESS,
    ),
    vendor_defect(
        name="pool-reciprocal-range",
        trigger="a window has over 16384 taps; for a maximum, over 32768 and only on V1",
        effect="the float16 reciprocal is too small, zero or negative, and on V1 its sign turns "
        "a maximum into an average",
        repair="rounds the reciprocal to the nearest float16, subnormals included",
        origin=f"{_BOTH}; conversion rewritten in 4e24604ad5",
        certainty=_VALUE,
    ),
)

V1_CATALOGUE = (
    vendor_defect(
        name="window-off-by-one",
        trigger="the output width is even, and one column more than the line buffer holds",
        effect="the whole row becomes one block, which overflows the line buffer",
        repair="takes the widest even block that fits",
        origin=_V1,
        certainty="recorded from the vendor's host code, whose own limit it breaks",
    ),
    vendor_defect(
        name="window-too-large",
        trigger="the input of a single output column overflows the line buffer",
        effect="the host divides by zero or, for an output one column wide, launches the job",
        repair="unfolds the windows on the host for a 1x1 kernel, and refuses a filter of over "
        "32752 weights",
        origin=_V1,
        certainty=_CRASH,
    ),
    vendor_defect(
        name="filter-too-long",
        trigger="a filter has over 32768 weights",
        effect="a job holds no filter, and the host divides by zero",
        repair="refuses the case",
        origin=_V1,
        certainty=_CRASH,
    ),
    vendor_defect(
        name="prog-full-underflow",
        trigger="a filter has over 16384 weights",
        effect="conv_prog_full_cnt wraps to 2**64 - 1",
        repair="stops the count at 0",
        origin=_V1,
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="pad-underflow",
        trigger="a conv job's pad_h is over 4 * stride_h",
        effect="conv_image_amount_per_row_mul_win_f wraps",
        repair="adds the rows of zeros on the host",
        origin=_V1,
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="group-filter-truncated",
        trigger="padding each group to 32 filters takes more room than padding their total",
        effect="the filter buffer is sized for the total, and the PE reads past its end",
        repair="gives the job every padded group",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="group-bias-truncated",
        trigger="padding each group to 8 filters takes more room than padding their total",
        effect="the bias and scale buffer is sized for the total, and the PE reads past its end",
        repair="gives the job every padded group",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="group-bias-tail",
        trigger="there are several groups of g filters, 8 does not divide g, and "
        "filters % up(g, 8) is not g",
        effect="the last group gets that remainder of biases and scales: too few leave outputs "
        "at 0, and too many are read from beyond the array",
        repair="copies g for the last group too",
        origin=_V1,
        certainty=f"{_VALUE}, and a sanitizer reported the overrun",
    ),
    vendor_defect(
        name="over-capacity",
        trigger="a grouped conv or a deconv's row phase has more filters than a job holds",
        effect="they all go into one job",
        repair="cuts between groups, then between filters, and concatenates the results",
        origin=f"{_V1}; deconv fixed in 3430a3cfdc",
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="deconv-pad-h-ignored",
        trigger="a deconv's pad_h is not its pad_w",
        effect="pad_w serves both axes, so rows are shifted and missing, or overrun the output",
        repair="lowers each axis with its own pad",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="deconv-pad-too-large",
        trigger="a deconv's pad_w is at least its kernel size",
        effect="too little is cropped, so the result is larger than the output",
        repair="crops the input on the host",
        origin=f"{_V1}; refused from 1e8dd9384a",
        certainty=_VALUE,
    ),
    vendor_defect(
        name="deconv-scale-last-wins",
        trigger="a deconv's stride is over 1, and its last row phase lacks the largest output",
        effect="the output takes the last phase's pair, so the next conv would clip",
        repair="takes the pair of the phase with the largest output",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="ew-pixel-overflow",
        trigger="an ew_add's height or width is over 65535",
        effect="the size spills out of its 16 bits, and the PE sees another shape",
        repair="describes the buffer as one pixel",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="bypass-short",
        trigger="the padding of all rows adds up to 16 elements or more",
        effect="the length leaves the padding out, so the end of the image is not converted",
        repair="converts every padded row",
        origin=_V1,
        certainty=_VALUE,
    ),
    *_SHARED,
)

V2_CATALOGUE = (
    vendor_defect(
        name="v2-fc-stale-bias",
        trigger="every fc",
        effect="the job points at the bias array that formatting has freed",
        repair="points it at the formatted array",
        origin=f"{_V2}; fixed in e7a99d8aa4",
        certainty=_CRASH,
    ),
    vendor_defect(
        name="v2-scratch-swapped",
        trigger="a conv's or fc's padded filter count changes when filters and channels swap",
        effect="the scratch buffer has the wrong size; nothing uses it, so only a trace shows it",
        repair="sizes it for the padded filter count",
        origin=f"{_V2}; fixed in cebe2e39a1",
        certainty=_HARMLESS,
    ),
    vendor_defect(
        name="v2-ew-relu-dropped",
        trigger="an ew_add has relu",
        effect="the job does not enable it, so negative sums come out",
        repair="passes the flag on",
        origin=f"{_V2}; fixed in cebe2e39a1",
        certainty=_VALUE,
    ),
    vendor_defect(
        name="v2-groups-ignored",
        trigger="a conv has several groups",
        effect="every group's weights start at lane 0, which is right only if the PE finds each "
        "group's channels itself; the modelled PE does, so only a trace shows it",
        repair="sends one-group jobs, with each filter's weights in its own channels' lanes",
        origin=_V2,
        certainty=_HARMLESS,
    ),
    *_SHARED,
)

# These change a job but no output, pair or fault, so fuzzing cannot find them.
TRACE_ONLY = frozenset({"zero-filter", "v2-scratch-swapped", "v2-groups-ignored"})
