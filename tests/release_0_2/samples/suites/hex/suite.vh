// 2 cases of nn.transpose for reference, from kfuzz export with seed 0.
// Include this inside a module. Case i is in the folder case_%03d.
localparam CASES = 2;
localparam WIDTH = 8;  // bits in a word, whose low bits hold its first byte
localparam PARAMS = 30;  // 64-bit words in params.hex; read a float with $bitstoreal

// Places in params.hex. A tensor that a case lacks has no words.
localparam P_DTYPE = 0;
localparam P_SHAPE_LEN = 1;
localparam P_SHAPE0 = 2;
localparam P_SHAPE1 = 3;
localparam P_SHAPE2 = 4;
localparam P_SHAPE3 = 5;
localparam P_SHAPE4 = 6;
localparam P_PERM0 = 7;
localparam P_PERM1 = 8;
localparam P_PERM2 = 9;
localparam P_PERM3 = 10;
localparam P_PERM4 = 11;
localparam P_ORT_OPTIMIZE = 12;
localparam P_RESOLVER = 13;
localparam P_REVERSED_AXES = 14;
localparam P_VIEW = 15;
localparam P_VIEW_OF = 16;
localparam P_SHAPE_LAST = 17;
localparam P_ELEMENTS = 18;
localparam P_MOVES_LAST = 19;
localparam P_WORK = 20;
localparam P_FOOTPRINT = 21;
localparam P_WORDS_X = 22;
localparam P_ELEMENTS_X = 23;
localparam P_BITS_X = 24;
localparam P_WORDS_Y = 25;
localparam P_ELEMENTS_Y = 26;
localparam P_BITS_Y = 27;
localparam P_BOUNDED_Y = 28;
localparam P_JOBS = 29;

// The values of parameters that are words.
localparam V_DTYPE_FLOAT32 = 0;
localparam V_DTYPE_FLOAT16 = 1;
localparam V_DTYPE_BFLOAT16 = 2;
localparam V_DTYPE_INT8 = 3;
localparam V_DTYPE_INT16 = 4;
localparam V_DTYPE_INT32 = 5;
localparam V_RESOLVER_REFERENCE = 0;
localparam V_RESOLVER_OPTIMIZED = 1;
localparam V_RESOLVER_XNNPACK = 2;
localparam V_VIEW_DENSE = 0;
localparam V_VIEW_PADDED_ROWS = 1;
localparam V_VIEW_STRIDED = 2;
localparam V_VIEW_TRANSPOSED = 3;
localparam V_VIEW_CHANNELS_LAST = 4;
localparam V_VIEW_OF_FIRST = 0;
localparam V_VIEW_OF_OUTPUT = 1;
localparam V_VIEW_OF_ALL = 2;

// The most that any case needs.
localparam MAX_JOB_WRITES = 1;
localparam MAX_JOB_WORDS = 1;
localparam MAX_WORDS_X = 12;
localparam MAX_WORDS_Y = 12;

// Offsets of registers. A write is 80 bits: the offset, then the value.
localparam R_END = 16'hffff;
