"""The largest inputs that are accepted. Each is far above real use, and is checked before anything is allocated."""

MIB = 2**20
GIB = 2**30

MAX_FILE_BYTES = 2 * GIB - 1  # What a flatbuffer's offsets can reach.
MAX_OPERATORS = 100_000
MAX_TENSORS = 400_000  # Buffers too.
MAX_RANK = 8
MAX_NESTING = 16  # Of subgraphs that run each other.
MAX_UNROLLED_TURNS = 2_000  # Of a loop whose shapes change, and which is therefore written out.
MAX_TENSOR_BYTES = GIB  # So that every element has an int32 index.
MAX_ACTIVATION_BYTES = 16 * GIB  # Of all the tensors that are computed for one sample, together.
MAX_CONSTANT_BYTES = 4 * GIB  # Counting a constant once for each operator that reads it.
MAX_WINDOW = 2**14  # A convolution's taps, a transposed one's stride in pixels, or a side of a local pool.
MAX_STRIDE_TIMES_TAPS = 2**20  # Along one axis of a transposed convolution.
MAX_PACKED_FILES = 1_000
MAX_PACKED_BYTES = 256 * MIB  # Of all the files packed in a model, once unpacked.
MAX_IMAGE_PIXELS = 2**27  # 134 million.
MAX_ARRAY_BYTES = 4 * GIB  # Of one array in an input file.
MAX_TEXT_BYTES = 256 * MIB  # Of a label or truth file.
