// Makes an assigned 'x take the same fill as a register that was never set.
// Newer releases of Verilator draw it from the seed alone, so a run with ones and a run with zeros
// would agree. Older ones do not use these names.
#include "verilated.h"

#define VL_SCOPED_RAND_RESET_ASSIGN_I VL_SCOPED_RAND_RESET_I
#define VL_SCOPED_RAND_RESET_ASSIGN_Q VL_SCOPED_RAND_RESET_Q
#define VL_SCOPED_RAND_RESET_ASSIGN_W VL_SCOPED_RAND_RESET_W
