"""The vendor defects of V1 and V2. Search for a defect's name to find the code that models it."""

from kfuzz.core.known_issue import vendor_defect

_V1 = "src/fpga/V1 of Paddle-Lite 0b9b111177"
_V2 = "src/fpga/V2 of Paddle-Lite c6c8d605b6"
_BOTH = f"{_V1}, and V2 of c6c8d605b6"

_CRASH = "the vendor's host code crashed, or a sanitizer stopped it"
_VALUE = "a wrong value or a short buffer was recorded from the vendor's host code"
_HARDWARE = "the job was recorded from the vendor's host code, but its harm is assumed"
_READ = "read from the vendor's source, but the harm needs an event on the board"
_HARMLESS = "recorded from the vendor's host code, but no output of the modelled PE changes"

_SHARED = (
    vendor_defect(
        name="fc-chw-order",
        trigger="an fc has several channels and several pixels; the vendor's operator rejects "
        "that, but the driver below it does not, so it was recorded with that check lifted",
        effect="the weights stay in CHW order while the image is HWC, so they meet the wrong "
        "inputs",
        repair="puts the weights in HWC order",
        origin=f"{_BOTH}; fixed for V1 in 111d156d2f",
        certainty=_VALUE,
    ),
    vendor_defect(
        name="zero-filter",
        trigger="every weight is 0",
        effect="the weights' scale pair is (0, inf), and V1 casts NaN to int8; only a trace "
        "shows it",
        repair="sends the scale pair that a largest weight of 1 would have",
        origin=_BOTH,
        certainty=_HARMLESS,
    ),
    vendor_defect(
        name="pool-reciprocal-range",
        trigger="an average pool's window has over 16384 taps, or on V1 a max pool's has over "
        "32768",
        effect="the float16 reciprocal of the window's area is too small, zero or negative, "
        "and on V1 its sign turns a maximum into an average",
        repair="rounds the reciprocal to the nearest float16, subnormals included, which also "
        "moves those of 8283 and 12153 by one step",
        origin=f"{_BOTH}; 4e24604ad5 rewrites the conversion",
        certainty=_VALUE,
    ),
    vendor_defect(
        name="output-not-flushed",
        trigger="a job writes an operator's output, and the option evict is set",
        effect="the host fills the output with zeros and does not flush them, so the cache later "
        "writes them over the result",
        repair="flushes the zeros before the job",
        origin=f"{_BOTH}; fixed for V1 in 111d156d2f",
        certainty=_READ,
    ),
)

V1_CATALOGUE = (
    vendor_defect(
        name="window-off-by-one",
        trigger="the output width is even, and is one column more than the line buffer can serve",
        effect="the whole output row becomes one block, which breaks the driver's own limit "
        "for the line buffer",
        repair="takes the widest even block that fits",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="window-too-large",
        trigger="the input of a single output column overflows the line buffer",
        effect="the host divides by zero or, if the output is one column wide, launches a job "
        "that does not fit",
        repair="copies each window into one pixel and uses a 1x1 kernel, but refuses a filter "
        "of over 32752 weights",
        origin=_V1,
        certainty=_CRASH,
    ),
    vendor_defect(
        name="filter-too-long",
        trigger="a filter has over 32768 weights",
        effect="a job cannot hold even one filter, and the host divides by zero",
        repair="refuses the case",
        origin=_V1,
        certainty=_CRASH,
    ),
    vendor_defect(
        name="prog-full-underflow",
        trigger="a filter has over 16384 weights",
        effect="the threshold of the filter FIFO, conv_prog_full_cnt, wraps to 2**64 - 1",
        repair="stops the threshold at 0",
        origin=f"{_V1}; 4e24604ad5 halves the limit instead",
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="pad-underflow",
        trigger="a conv job's pad_h is over 4 * stride_h",
        effect="the first step down the image, conv_image_amount_per_row_mul_win_f, is "
        "negative and wraps",
        repair="adds the rows of zeros on the host",
        origin=f"{_V1}; the value is 32 bits wide from 1e8dd9384a",
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="group-filter-truncated",
        trigger="padding each group to a multiple of 32 filters takes more room than padding "
        "their total",
        effect="the filter buffer is sized for the total, and the PE reads past its end",
        repair="gives the job every padded group",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="group-bias-truncated",
        trigger="padding each group to a multiple of 8 filters takes more room than padding "
        "their total",
        effect="the bias and scale buffer is sized for the total, and the PE reads past its end",
        repair="gives the job every padded group",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="group-bias-tail",
        trigger="there are several groups of g filters, 8 does not divide g, and "
        "filters % up(g, 8) is not g",
        effect="the last group gets filters % up(g, 8) biases and scales: too few leave "
        "outputs at 0, and too many overrun the heap, as a sanitizer reported",
        repair="copies g biases and scales for the last group too",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="over-capacity",
        trigger="a grouped conv, or a row phase of a deconv, has more filters than a job can hold",
        effect="all the filters go into one job, beyond its capacity",
        repair="cuts between groups, then between filters, and concatenates the results",
        origin=f"{_V1}; fixed for deconv in 3430a3cfdc",
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="deconv-pad-h-ignored",
        trigger="a deconv's pad_h differs from its pad_w",
        effect="pad_w is used for both axes, so rows are shifted and missing, or overrun the "
        "output",
        repair="lowers each axis with its own pad",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="deconv-pad-too-large",
        trigger="a deconv's pad_w is at least its kernel size",
        effect="too little is cropped, so the result is larger than the output",
        repair="crops the input on the host",
        origin=f"{_V1}; such a pad is refused from 1e8dd9384a",
        certainty=_VALUE,
    ),
    vendor_defect(
        name="deconv-scale-last-wins",
        trigger="a deconv's stride is over 1, and the largest output is not in its last row phase",
        effect="the output takes the last phase's scale pair, which is too small, so the next "
        "conv would clip",
        repair="takes the scale pair of the phase with the largest output",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="ew-pixel-overflow",
        trigger="an ew_add's height or width is over 65535",
        effect="the size overflows its 16-bit field, and the PE sees another shape",
        repair="describes the buffer as one pixel",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="bypass-short",
        trigger="in a bypass, the padding of all rows adds up to 16 elements or more",
        effect="the job's length leaves the row padding out, so the end of the image is not "
        "converted",
        repair="converts every padded row",
        origin=_V1,
        certainty=_VALUE,
    ),
    vendor_defect(
        name="pe-stays-failed",
        trigger="an earlier call on the same PE had the option lost_interrupt, and so timed out",
        effect="the host skips every later job of that PE, and the operator ignores the error, so "
        "its output is never computed",
        repair="resets the PE after a timeout",
        origin=_V1,
        certainty=_READ,
    ),
    *_SHARED,
)

V2_CATALOGUE = (
    vendor_defect(
        name="v2-fc-stale-bias",
        trigger="any fc is run",
        effect="the job points at a bias array that was freed when the biases were packed",
        repair="points the job at the packed array",
        origin=f"{_V2}; fixed in e7a99d8aa4",
        certainty=_CRASH,
    ),
    vendor_defect(
        name="v2-scratch-swapped",
        trigger="the padded filter count of a conv or fc would change if filters and channels "
        "were swapped",
        effect="the scratch buffer has the wrong size; nothing uses it, so only a trace shows it",
        repair="sizes the buffer for the padded filter count",
        origin=f"{_V2}; fixed in cebe2e39a1",
        certainty=_HARMLESS,
    ),
    vendor_defect(
        name="v2-ew-relu-dropped",
        trigger="an ew_add has relu",
        effect="the job does not enable relu, so negative sums come out",
        repair="enables relu in the job",
        origin=f"{_V2}; fixed in cebe2e39a1",
        certainty=_VALUE,
    ),
    vendor_defect(
        name="v2-groups-ignored",
        trigger="a conv has several groups",
        effect="every group's weights start at channel 0, which is right only if the PE finds "
        "each group's channels itself; the modelled PE does, so only a trace shows it",
        repair="sends jobs of one group, with each filter's weights at the positions of its "
        "own channels",
        origin=_V2,
        certainty=_HARMLESS,
    ),
    *_SHARED,
)

# These change a job but no output or scale pair, and cause no fault, so fuzzing cannot find them.
TRACE_ONLY = frozenset({"zero-filter", "v2-scratch-swapped", "v2-groups-ignored"})
