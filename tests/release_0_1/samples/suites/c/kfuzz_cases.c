/* The constant data of the suite, from kfuzz export. Elements are written as their bits. */
#include "kfuzz_cases.h"

const char kfuzz_suite_names[] = "kernel dtype batch channels height width kernel_h kernel_w stride_h stride_w dilation_h dilation_w pad_top pad_bottom pad_left pad_right ceil_mode act_min act_max extent_h span_h extent_w span_w taps overhang_h overhang_w out_h out_w window_in_padding window_may_be_empty same_total_h same_total_w same_padding valid_padding filters outputs work footprint";
const size_t kfuzz_suite_scratch_align = 16, kfuzz_suite_scratch_overread = 0;

/* covers kernel_h > 1 and dilation_h > height; pad_top == 0 and pad_bottom > 0 and stride_h > 2; height == 1 and stride_h > 2; and 41 more */
kfuzz_verdict kfuzz_case_000(void) {
  static const uint32_t input_x[] = {
    0x3f800000,0x40800000,0x40000000,0x40a00000,0x40400000,0x40c00000,
  };
  static const int32_t axes0[] = {1, 2, 1, 3, 0, 2, 3, 1};
  static const uint32_t expected_y[] = {
    0x3f800000,0x40800000,0x40000000,0x40a00000,0x40400000,0x40c00000,
  };
  static const int32_t axes1[] = {1, 2, 1, 3, 0, 2, 3, 1};
  static const kfuzz_tensor tensors[] = {
    {"x", KFUZZ_INPUT, KFUZZ_FLOAT32, 4, 4, 0, axes0, input_x, NULL, NULL},
    {"y", KFUZZ_OUTPUT, KFUZZ_FLOAT32, 4, 4, 0, axes1, expected_y, NULL, NULL},
  };
  return kfuzz_suite_case("case_000", "nn.max_pool2d float32 1 2 1 3 2 2 9 1 2 3 0 2 3 0 0 -128 127 3 3 6 4 4 0 0 1 3 0 0 2 3 0 0 2 6 24 36", tensors, 2);
}

/* covers nan_input; channels % 8 == 4 and (stride_h > 1 or stride_w > 1); inf_input; and 24 more */
kfuzz_verdict kfuzz_case_001(void) {
  static const uint32_t input_x[] = {
    0x7fc00000,0x80020000,0x00400000,0x00000000,0x80800000,0xff800000,0x00000000,0x00400000,
    0x80020000,0x80800000,0x80800000,0x7fc00000,0x80000000,0x00000000,0x00800000,0xff7fffff,
    0x80800000,0x00800000,0xff7fffff,0x80020000,0x00000000,0x80800000,0xff800000,0x00000000,
    0x80000000,0x7f800000,0x80020000,0x00000000,
  };
  static const int32_t axes0[] = {1, 4, 1, 7, 0, 2, 3, 1};
  static const uint32_t expected_y[] = {
    0x7fc00000,0x80020000,0x00400000,0x00000000,0x80020000,0x80800000,0x80800000,0x7fc00000,
    0x80800000,0x00800000,0xff7fffff,0x80020000,0x80000000,0x7f800000,0x80020000,0x00000000,
  };
  static const uint32_t low_y[] = {
    0xff800000,0x807fffff,0x807fffff,0x807fffff,0x807fffff,0x80800000,0x80800000,0xff800000,
    0x80800000,0x00800000,0xff7fffff,0x807fffff,0x807fffff,0x7f7fffff,0x807fffff,0x807fffff,
  };
  static const uint32_t high_y[] = {
    0x7f800000,0x007fffff,0x007fffff,0x007fffff,0x007fffff,0x80800000,0x80800000,0x7f800000,
    0x80800000,0x00800000,0xff7fffff,0x007fffff,0x007fffff,0x7f800000,0x007fffff,0x007fffff,
  };
  static const int32_t axes1[] = {1, 4, 1, 4, 0, 2, 3, 1};
  static const kfuzz_tensor tensors[] = {
    {"x", KFUZZ_INPUT, KFUZZ_FLOAT32, 4, 4, 0, axes0, input_x, NULL, NULL},
    {"y", KFUZZ_OUTPUT, KFUZZ_FLOAT32, 4, 4, 0, axes1, expected_y, low_y, high_y},
  };
  return kfuzz_suite_case("case_001", "nn.max_pool2d float32 1 4 1 7 1 1 1 2 1 1 0 0 0 0 1 -128 127 1 1 7 1 1 0 0 1 4 0 0 0 0 1 1 4 16 16 28", tensors, 2);
}

/* covers 0 < pad_top != pad_bottom > 0 and stride_h == 2; pad_left == pad_right > 0 and stride_w == 2; 0 < pad_top != pad_bottom > 0; and 18 more */
kfuzz_verdict kfuzz_case_002(void) {
  static const uint32_t input_x[] = {
    0xc5714ac1,0xc57737ca,0xc3de84a2,0xc530d463,0xc66b6884,0xc7000000,
  };
  static const int32_t axes0[] = {1, 2, 1, 3, 0, 2, 3, 1};
  static const uint32_t expected_y[] = {
    0xc3de84a2,0xc530d463,0xc3de84a2,0xc530d463,
  };
  static const int32_t axes1[] = {1, 2, 1, 2, 0, 2, 3, 1};
  static const kfuzz_tensor tensors[] = {
    {"x", KFUZZ_INPUT, KFUZZ_FLOAT32, 4, 4, 0, axes0, input_x, NULL, NULL},
    {"y", KFUZZ_OUTPUT, KFUZZ_FLOAT32, 4, 4, 0, axes1, expected_y, NULL, NULL},
  };
  return kfuzz_suite_case("case_002", "nn.max_pool2d float32 1 2 1 3 3 3 2 2 1 1 2 1 1 1 0 -128 127 4 3 5 3 9 0 0 1 2 0 0 2 2 0 0 2 4 36 40", tensors, 2);
}
