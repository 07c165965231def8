"""Every limit on the size of input. docs/reference/files.md has the same table for users."""

# A case that kfuzz is given, in a case file, a finding or a model. One limit serves all three, so
# that the finding of any layer that ran can be replayed.
MAX_RANK = 8  # also fixed by the runner's protocol
MAX_ELEMENTS = 2**27  # in one tensor, or in an input once it is padded
MAX_WORK = 2**33  # multiply-adds

# A case that kfuzz generates. These are lower because a run makes many cases.
MAX_GENERATED_ELEMENTS = 2**26
MAX_GENERATED_WORK = 2**28

# A layer that is exported. With more, its line of JSON could exceed MAX_JSON_CHARACTERS.
MAX_EXPORTED_ELEMENTS = 2**23  # in all its inputs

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
