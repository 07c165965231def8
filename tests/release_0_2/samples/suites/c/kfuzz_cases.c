/* The constant data of the suite, from kfuzz export. Elements are written as their bits. */
#include "kfuzz_cases.h"

const char kfuzz_suite_names[] = "kernel dtype batch groups group_channels group_filters height width kernel_h kernel_w stride_h stride_w dilation_h dilation_w pad_top pad_bottom pad_left pad_right weight_format out_dtype scale_kind has_bias bias_format per_tensor input_zero_point weight_zero_point output_zero_point act_min act_max activation view view_of channels filters depthwise depth_multiplier extent_h span_h out_h extent_w span_w out_w taps window_in_padding window_may_be_empty same_total_h same_total_w same_padding valid_padding outputs terms work footprint weight_dtype y_dtype wide_sums bias_dtype";
const size_t kfuzz_suite_scratch_align = 16, kfuzz_suite_scratch_overread = 0;

/* covers 0 < pad_top != pad_bottom > 0 and stride_h == 1; sum_past_16_bits; kernel_h > 3; and 52 more */
kfuzz_verdict kfuzz_case_000(void) {
  static const uint8_t input_x[] = {
    0x80,0x83,0x82,0x80,
  };
  static const int32_t axes5[] = {2, 2, 1, 1, 0, 2, 3, 1};
  static const uint8_t input_weight[] = {
    0x82,0x81,0x7f,0x7e,0x81,0x82,0x7e,0x7e,
  };
  static const int32_t axes6[] = {2, 1, 4, 1, 1, 2, 3, 0};
  static const uint32_t input_bias[] = {
    0xffffa4d4,0xffff633d,
  };
  static const int32_t axes7[] = {2, 0};
  static const uint32_t input_multiplier[] = {
    0x455529e5,0x6de25e5c,
  };
  static const int32_t axes8[] = {2, 0};
  static const uint32_t input_shift[] = {
    0xfffffff9,0xfffffff8,
  };
  static const int32_t axes9[] = {2, 0};
  static const uint8_t expected_y[] = {
    0x9f,0x96,0x1c,0xf8,0x7f,0x5a,0xa0,0x95,0x1c,0xf8,0x7f,0x5c,
  };
  static const int32_t axes10[] = {2, 2, 3, 1, 0, 2, 3, 1};
  static const kfuzz_tensor tensors[] = {
    {"input_scale", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"weight_scale", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"output_scale", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"right_shift", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"bias_shift", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"x", KFUZZ_INPUT, KFUZZ_INT8, 4, 1, 0, axes5, input_x, NULL, NULL},
    {"weight", KFUZZ_INPUT, KFUZZ_INT8, 4, 1, 0, axes6, input_weight, NULL, NULL},
    {"bias", KFUZZ_INPUT, KFUZZ_INT32, 1, 4, 0, axes7, input_bias, NULL, NULL},
    {"multiplier", KFUZZ_INPUT, KFUZZ_INT32, 1, 4, 0, axes8, input_multiplier, NULL, NULL},
    {"shift", KFUZZ_INPUT, KFUZZ_INT32, 1, 4, 0, axes9, input_shift, NULL, NULL},
    {"y", KFUZZ_OUTPUT, KFUZZ_INT8, 4, 1, 0, axes10, expected_y, NULL, NULL},
  };
  return kfuzz_suite_case("case_000", "nn.conv2d int8 2 2 1 1 1 1 4 1 1 3 2 1 6 2 0 0 usual same multiplier 1 usual 0 107 0 127 -128 127 none dense first 2 2 1 1 9 7 3 1 1 1 4 0 1 6 0 0 0 12 4 48 36 int8 int8 0 int32", tensors, 11);
}

/* covers channels % 8 == 4 and pad_top + pad_bottom + pad_left + pad_right > 0; channels % 8 == 4 and (pad_top != pad_bottom or pad_left != pad_right); channels == 4; and 38 more */
kfuzz_verdict kfuzz_case_001(void) {
  static const uint8_t input_x[] = {
    0x02,0x01,0xff,0xfe,0x02,0xff,0x02,0x00,
  };
  static const int32_t axes5[] = {1, 4, 1, 2, 0, 2, 3, 1};
  static const uint8_t input_weight[] = {
    0x05,0x04,0x02,0xff,0x03,0xfc,0xfc,0xfe,0x01,0x03,0xfe,0xff,0xfe,0xfb,0xfe,0x05,0x05,0x02,0xfd,
    0x05,0x02,0xfe,0xfb,0x01,0x05,0x04,0x04,0xfb,0x01,0xfb,0x04,0xfb,
  };
  static const int32_t axes6[] = {4, 1, 2, 4, 1, 2, 3, 0};
  static const uint32_t input_bias[] = {
    0xffffffee,0xfffffffe,0xfffffff2,0x00000001,
  };
  static const int32_t axes7[] = {4, 0};
  static const uint32_t input_multiplier[] = {
    0x40000000,0x50000000,0x40000000,0x40000000,
  };
  static const int32_t axes8[] = {4, 0};
  static const uint32_t input_shift[] = {
    0xfffffffe,0xffffffff,0x00000000,0x00000000,
  };
  static const int32_t axes9[] = {4, 0};
  static const uint8_t expected_y[] = {
    0xfe,0xfc,0xff,0xff,
  };
  static const int32_t axes10[] = {1, 4, 1, 1, 0, 2, 3, 1};
  static const kfuzz_tensor tensors[] = {
    {"input_scale", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"weight_scale", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"output_scale", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"right_shift", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"bias_shift", KFUZZ_ABSENT, KFUZZ_INT8, 0, 1, 0, NULL, NULL, NULL, NULL},
    {"x", KFUZZ_INPUT, KFUZZ_INT8, 4, 1, 0, axes5, input_x, NULL, NULL},
    {"weight", KFUZZ_INPUT, KFUZZ_INT8, 4, 1, 0, axes6, input_weight, NULL, NULL},
    {"bias", KFUZZ_INPUT, KFUZZ_INT32, 1, 4, 0, axes7, input_bias, NULL, NULL},
    {"multiplier", KFUZZ_INPUT, KFUZZ_INT32, 1, 4, 0, axes8, input_multiplier, NULL, NULL},
    {"shift", KFUZZ_INPUT, KFUZZ_INT32, 1, 4, 0, axes9, input_shift, NULL, NULL},
    {"y", KFUZZ_OUTPUT, KFUZZ_INT8, 4, 1, 0, axes10, expected_y, NULL, NULL},
  };
  return kfuzz_suite_case("case_001", "nn.conv2d int8 1 4 1 1 1 2 2 4 2 2 1 1 1 0 1 1 usual same multiplier 1 usual 0 0 0 -1 -128 49 none dense first 4 4 1 1 2 2 1 4 4 1 8 0 0 1 2 0 0 4 8 32 32 int8 int8 0 int32", tensors, 11);
}
