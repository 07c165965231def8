"""The vendor defects of KD. Search for a defect's name to find the code that models it."""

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
_JOB = "a job recorded from the vendor's host code contradicts the operator"
_HOST = "a step that the vendor's host code takes after the jobs gave the wrong output"
_HARDWARE = "recorded from the vendor's host code, but the harm depends on unpublished hardware"
_READ = "read from the vendor's source; no recorded case has it"

CATALOGUE = (
    vendor_defect(
        name="stride-swap",
        trigger="stride_h differs from stride_w",
        effect="the job gets stride_h and stride_w in each other's fields",
        repair="puts each stride in its own field",
        origin=f"{_JOBS}; 32a460f844 changes it, but is still wrong",
        certainty=_JOB,
    ),
    vendor_defect(
        name="dilation-w",
        trigger="a conv's dilation_h differs from its dilation_w",
        effect="both axes are dilated by dilation_h",
        repair="uses a dilation that divides both, with zeros between the taps",
        origin=_CONV,
        certainty=_JOB,
    ),
    vendor_defect(
        name="bias-dropped",
        trigger="force_bn_fold is set, and the case has a bias or a scale but no batch norm",
        effect="the bias becomes 0 and the scale becomes 1",
        repair="keeps the bias and the scale",
        origin=_FOLD,
        certainty=_JOB,
    ),
    vendor_defect(
        name="zero-filters",
        trigger="every weight of a conv job is 0",
        effect="the job's scales are computed as 0 / 0, so its outputs are NaN",
        repair="gives those filters a scale of 0",
        origin=_FORMAT,
        certainty=_JOB,
    ),
    vendor_defect(
        name="capacity-zero",
        trigger="a filter has over 16 * filter_cap weights, and there is no channel split",
        effect="the host divides by a filter capacity of 0",
        repair="refuses the case",
        origin=f"{_FILTERS}; 8b5faa5654 addresses it for fc only",
        certainty=_FAULT,
    ),
    vendor_defect(
        name="pack-large-group",
        trigger="one of several groups has more filters than a job can hold",
        effect="the search for the number of packs overflows, or gives more packs than groups",
        repair="runs the groups one at a time, and splits their filters",
        origin=_PACKS,
        certainty=_FAULT,
    ),
    vendor_defect(
        name="pack-empty",
        trigger="the groups are used up before the last pack is filled",
        effect="the host divides by 0 groups, or reads beyond the weights",
        repair="makes only the packs that have groups",
        origin=_PACKS,
        certainty=_FAULT,
    ),
    vendor_defect(
        name="pack-capacity",
        trigger="rounding up gives a pack more groups than a job can hold",
        effect="a group pack's job has more filters than the capacity",
        repair="gives a pack no more groups than fit",
        origin=_PACKS,
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="scatter-rows",
        trigger="channels are copied out of an image of several rows, and the rows of the "
        "image or of the copy are padded",
        effect="the copy ignores the row padding, so rows after the first are shifted",
        repair="copies row by row",
        origin=_COPIES,
        certainty=_JOB,
    ),
    vendor_defect(
        name="concat-rows",
        trigger="results are joined into an image of several rows that need padding",
        effect="the joined rows are left unpadded, so the next PE misreads all but the first",
        repair="pads the joined rows",
        origin=f"{_COPIES}; f3eb81e13f avoids some joins",
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="cs-index",
        trigger="in a channel split, the number of filters differs from the number of channels "
        "in a run",
        effect="the host reads scales and biases out of bounds, or zeroes those of up to four "
        "filters at the end",
        repair="copies one scale and one bias for each filter",
        origin=f"{_CHANNELS}; 8b5faa5654 addresses it",
        certainty=_FAULT,
    ),
    vendor_defect(
        name="cs-format",
        trigger="a conv takes the channel split",
        effect="scales and biases are written as float32, and read as float16",
        repair="writes the float16 form, with all of the bias in the first run",
        origin=f"{_CHANNELS}; 8b5faa5654 addresses it",
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="cs-capacity",
        trigger="a channel split has more filters than a job can hold",
        effect="a run's job has more filters than the capacity",
        repair="splits each run's filters, or refuses the case if not even one fits",
        origin=_CHANNELS,
        certainty=_HARDWARE,
    ),
    vendor_defect(
        name="cs-remainder",
        trigger="in a channel split, the number of runs does not divide the number of channels",
        effect="the last channels are left out of the sum",
        repair="lets the runs differ in length by one",
        origin=_CHANNELS,
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-kernel",
        trigger="a channel split has a kernel larger than 1x1",
        effect="the jobs get a 1x1 kernel, with weights from the wrong places",
        repair="keeps the kernel's size",
        origin=f"{_CHANNELS}; 8b5faa5654 addresses it",
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-rows",
        trigger="a channel split has an image of several rows",
        effect="each job steps from row to row as if the image held only its own run of channels",
        repair="copies each run to an image of its own",
        origin=f"{_CHANNELS}; 8b5faa5654 copies the runs out instead",
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-scale",
        trigger="a channel split has a scale or a batch norm",
        effect="the filters' scales are not applied",
        repair="applies the scale in every run",
        origin=f"{_CHANNELS}; 8b5faa5654 addresses it",
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-relu",
        trigger="a channel split has relu",
        effect="relu is applied to each partial sum instead of to the total",
        repair="applies relu in the last addition only",
        origin=_CONV_PE,
        certainty=_JOB,
    ),
    vendor_defect(
        name="cs-add-two",
        trigger="a channel split has more than two runs",
        effect="only the first two partial sums are added",
        repair="adds all the partial sums",
        origin=_CONV_PE,
        certainty=_HOST,
    ),
    vendor_defect(
        name="dw-kernel-swap",
        trigger="a dwconv's kernel_h differs from its kernel_w",
        effect="the job gets the kernel's height and width swapped, but the filter is not "
        "transposed",
        repair="puts each size in its own field",
        origin=_DEPTHWISE,
        certainty=_JOB,
    ),
    vendor_defect(
        name="dw-pad-swap",
        trigger="a dwconv's pad_h differs from its pad_w",
        effect="the job gets pad_h and pad_w in each other's fields",
        repair="puts each pad in its own field",
        origin=_DEPTHWISE,
        certainty=_JOB,
    ),
    vendor_defect(
        name="dw-dilation",
        trigger="a dwconv has a dilation over 1",
        effect="the job has no field for a dilation, and runs undilated",
        repair="puts zeros between the taps",
        origin=f"{_DEPTHWISE}; f3eb81e13f addresses it for dilation_h",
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
        origin=f"{_DW_FORMAT}; f3eb81e13f addresses it",
        certainty=_FAULT,
    ),
    vendor_defect(
        name="dw-size-wraps",
        trigger="a dwconv has over 65535 output rows or columns",
        effect="the job gets the low 16 bits of the size, so most of the output is never written",
        repair="refuses the case",
        origin=f"{_DEPTHWISE}; later commits were not checked",
        certainty=_READ,
    ),
    vendor_defect(
        name="dw-split-endless",
        trigger="in a depthwise split, width * kernel_h is over 131072",
        effect="no number of pieces divides the channels, so the search for one overflows",
        repair="gives each channel a job",
        origin=f"{_DW_SPLIT}; f3eb81e13f removes the split",
        certainty=_READ,
    ),
    vendor_defect(
        name="dw-split-output-size",
        trigger="a piece of a depthwise split has a larger output than input",
        effect="the piece's result overruns a buffer that has the size of its input",
        repair="sizes the buffer for the output",
        origin=f"{_DW_SPLIT}; f3eb81e13f removes the split",
        certainty=_FAULT,
    ),
    vendor_defect(
        name="dw-gather-rows",
        trigger="a piece of a depthwise split has several output rows that are padded",
        effect="the join reads the pieces' row padding as data",
        repair="skips the padding when it reads each piece",
        origin=f"{_DW_SPLIT}; f3eb81e13f removes the split",
        certainty=_HOST,
    ),
)
