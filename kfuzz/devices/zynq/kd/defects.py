"""The catalogue of KD defects. Search for a name to find the one place where it acts."""

from kfuzz.core.known_issue import vendor_defect

_VERSION = "in Paddle-Lite cde383dcbd"
_FOLD = f"combine_add_bn_params {_VERSION}"
_JOBS = f"every conv and dwconv lowering {_VERSION}"
_CONV = f"every conv lowering {_VERSION}"
_FILTERS = f"filter splits and group packs {_VERSION}"
_PACKS = f"pack_channel_filter {_VERSION}"
_FORMAT = f"format_filter {_VERSION}"
_COPIES = f"the CPU's channel copies {_VERSION}"
_CHANNELS = f"split_channel {_VERSION}"
_CONV_PE = f"the conv PE's dispatch {_VERSION}"
_DEPTHWISE = f"both depthwise lowerings {_VERSION}"
_DW_FORMAT = f"format_dw_filter {_VERSION}"
_DW_SPLIT = f"the depthwise split {_VERSION}"

_FAULT = "a sanitizer stopped the vendor's host code"
_JOB = "recorded from the vendor's host code: the job contradicts the operator"
_HOST = "recorded from the vendor's host code: its CPU step gives the wrong output"
_HARDWARE = "recorded from the vendor's host code; the harm depends on unpublished hardware"
_READ = "read from the vendor's source, and not run"

CATALOGUE = (
    vendor_defect(
        name="stride-swap",
        trigger="stride_h differs from stride_w",
        effect="the job gets each stride in the other's field",
        repair="puts each stride in its own field",
        origin=_JOBS,
        certainty=_JOB,
    ),
    vendor_defect(
        name="dilation-w",
        trigger="a conv has dilation_h other than dilation_w",
        effect="both axes are dilated by dilation_h",
        repair="uses a dilation that divides both, with zeros between the taps",
        origin=_CONV,
        certainty=_JOB,
    ),
    vendor_defect(
        name="bias-dropped",
        trigger="force_bn_fold is set with a bias or a scale, and no batch norm",
        effect="the bias becomes 0 and the scale 1",
        repair="keeps both",
        origin=_FOLD,
        certainty=_JOB,
    ),
    vendor_defect(
        name="zero-filters",
        trigger="every weight of a conv job is 0",
        effect="its scales are 0 / 0, so its outputs are NaN",
        repair="gives those filters a scale of 0",
        origin=_FORMAT,
        certainty=_JOB,
    ),
    vendor_defect(
        name="capacity-zero",
        trigger="a filter has over 16 * filter_cap weights, outside the channel split",
        effect="the host divides by a capacity of 0",
        repair="refuses the case",
        origin=_FILTERS,
        certainty=_FAULT,
    ),
    vendor_defect(
        name="pack-large-group",
        trigger="one of several groups has more filters than a job can hold",
        effect="the search for a pack count overflows, or gives more packs than groups",
        repair="runs the groups one at a time, and splits their filters",
        origin=_PACKS,
        certainty=_FAULT,
    ),
    vendor_defect(
        name="pack-empty",
        trigger="the groups run out before the last pack",
        effect="the host divides by 0 groups, or reads beyond the weights",
        repair="makes only the packs that have groups",
        origin=_PACKS,
        certainty=_FAULT,
    ),
    vendor_defect(
        name="pack-capacity",
        trigger="rounding up gives a pack more groups than fit",
        effect="the job exceeds the filter capacity",
        repair="gives a pack no more groups than fit",
        origin=_PACKS,
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="scatter-rows",
        trigger="channels are cut from an image of several rows, and its rows or the piece's are "
        "padded",
        effect="the copy ignores the padding, so rows after the first are shifted",
        repair="copies row by row",
        origin=_COPIES,
        certainty=_JOB,
    ),
    vendor_defect(
        name="concat-rows",
        trigger="results are joined into several rows that need padding",
        effect="the rows are left unpadded, so the next PE misreads all but the first",
        repair="pads the joined rows",
        origin=_COPIES,
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="cs-index",
        trigger="a channel split's filter count is not the length of its runs",
        effect="the host reads out of bounds, or zeroes up to four last filters",
        repair="copies one scale and one bias for each filter",
        origin=_CHANNELS,
        certainty=_FAULT,
    ),
    vendor_defect(
        name="cs-format",
        trigger="any channel split",
        effect="scales and biases are written as float32, and read as float16",
        repair="writes the float16 form, with all of the bias in the first run",
        origin=_CHANNELS,
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="cs-capacity",
        trigger="a channel split has more filters than a job can hold",
        effect="the job exceeds the filter capacity",
        repair="splits each run's filters, or refuses if none fits",
        origin=_CHANNELS,
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="cs-remainder",
        trigger="the number of runs does not divide the channels",
        effect="the last channels are left out",
        repair="lets the runs differ in length by one",
        origin=_CHANNELS,
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-kernel",
        trigger="a channel split has a kernel larger than 1x1",
        effect="the jobs are 1x1, with weights from the wrong places",
        repair="keeps the kernel",
        origin=_CHANNELS,
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-rows",
        trigger="a channel split has an image of several rows",
        effect="each job reads the whole image with the row pitch of its own run",
        repair="copies each run to an image of its own",
        origin=_CHANNELS,
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-scale",
        trigger="a channel split has a scale or a batch norm",
        effect="the scale is left out",
        repair="applies the scale in every run",
        origin=_CHANNELS,
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-relu",
        trigger="a channel split has relu",
        effect="each partial sum is clamped, rather than the total",
        repair="applies relu in the last addition only",
        origin=_CONV_PE,
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-add-two",
        trigger="a channel split has over two runs",
        effect="only the first two partial sums are added",
        repair="adds them all",
        origin=_CONV_PE,
        certainty=_HOST,
    ),
    vendor_defect(
        name="dw-kernel-swap",
        trigger="a dwconv has kernel_h other than kernel_w",
        effect="the job gets the two sizes swapped, over a filter that is not transposed",
        repair="puts each size in its own field",
        origin=_DEPTHWISE,
        certainty=_JOB,
    ),
    vendor_defect(
        name="dw-pad-swap",
        trigger="a dwconv has pad_h other than pad_w",
        effect="the job gets each pad in the other's field",
        repair="puts each pad in its own field",
        origin=_DEPTHWISE,
        certainty=_JOB,
    ),
    vendor_defect(
        name="dw-dilation",
        trigger="a dwconv has a dilation over 1",
        effect="the job has no field for it, and runs undilated",
        repair="puts zeros between the taps",
        origin=_DEPTHWISE,
        certainty=_JOB,
    ),
    vendor_defect(
        name="dw-multiplier",
        trigger="a dwconv has several filters for each channel",
        effect="the job computes one output for each channel, from the wrong filters",
        repair="repeats each channel of the image for each of its filters",
        origin=_DEPTHWISE,
        certainty=_JOB,
    ),
    vendor_defect(
        name="dw-filter-overflow",
        trigger="kernel_w * up(filters, 16) exceeds filters * up(kernel_w, 16) in a dwconv job",
        effect="the host writes the filter beyond its buffer",
        repair="sizes the buffer for the packed filter",
        origin=_DW_FORMAT,
        certainty=_FAULT,
    ),
    vendor_defect(
        name="dw-size-wraps",
        trigger="a dwconv has over 65535 output rows or columns",
        effect="the job gets the low 16 bits, so most of the output is never written",
        repair="refuses the case",
        origin=_DEPTHWISE,
        certainty=_READ,
    ),
    vendor_defect(
        name="dw-split-endless",
        trigger="a depthwise split has width * kernel_h over 131072",
        effect="no number of pieces divides the channels, so the search for one overflows",
        repair="gives each channel a job",
        origin=_DW_SPLIT,
        certainty=_READ,
    ),
    vendor_defect(
        name="dw-split-output-size",
        trigger="a piece of a depthwise split has a larger output than input",
        effect="its result overruns a buffer of the input's size",
        repair="sizes the buffer for the output",
        origin=_DW_SPLIT,
        certainty=_FAULT,
    ),
    vendor_defect(
        name="dw-gather-rows",
        trigger="a piece of a depthwise split has several output rows that are padded",
        effect="the join takes the padding for data",
        repair="reads each piece with its row pitch",
        origin=_DW_SPLIT,
        certainty=_HOST,
    ),
)
