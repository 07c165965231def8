"""Every limit on the size of input. docs/reference/files.md has the same table for users."""

# A case, whether it is generated or comes from a case file, a finding or a model. One limit serves
# them all, so that any finding can be replayed.
MAX_RANK = 8  # also fixed by the runner's protocol
MAX_ELEMENTS = 2**27  # in one tensor, or in an input once it is padded
MAX_WORK = 2**33  # multiply-adds

# A case that can be checked in parts. The limits above then apply to its smallest part.
MAX_TOTAL_ELEMENTS = 2**33
MAX_TOTAL_WORK = 2**40
MAX_GENERATED_WORK = 2**36  # of a kernel with a checksum. A run generates many cases

# A layer that is exported. With more, its line of JSON could exceed MAX_JSON_CHARACTERS.
MAX_EXPORTED_ELEMENTS = 2**23  # in all its inputs
MAX_EXPORTED_WORK = 2**28

MAX_JSON_CHARACTERS = 2**27  # in one line of cases, or in one whole document
MAX_TOML_CHARACTERS = 2**18
MAX_TOML_KEY_PARTS = 64  # tomllib's time and memory grow with the square of a key's parts
MAX_MODEL_BYTES = 2**31 - 1  # the limit of the ONNX and TensorFlow Lite formats
MAX_LAYERS = 100_000  # in a model, or in the case file of `--from`
MAX_DIM = 2**31 - 1  # the size of a dynamic axis
MAX_MODEL_RANK = 64  # of any tensor in a model, as in NumPy
MAX_CONSTANT = 2**12  # elements of a model's constant whose values are read or computed
MAX_SHAPE_VALUES = 2**20  # in a list that a model's shape arithmetic joins together
MAX_FUNCTION_DEPTH = 64  # of the calls between a model's functions

MAX_CONDITION_CHARACTERS = 4000
MAX_CONDITION_DEPTH = 100
MAX_LIST_ITEMS = 16  # in a parameter that is a list
