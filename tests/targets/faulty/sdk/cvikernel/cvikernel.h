/* Stands in for Sophgo's header, with only what the tests and the starter use. The layouts are
 * those of kfuzz/targets/sophgo_abi.py. */
#ifndef STAND_IN_CVIKERNEL_H
#define STAND_IN_CVIKERNEL_H
#include <stdint.h>

typedef enum { CVK_FMT_I8 = 4, CVK_FMT_BF16 = 11 } cvk_fmt_t;
typedef struct { uint32_t n, c, h, w; } cvk_tl_shape_t, cvk_tg_shape_t, cvk_tg_stride_t;

typedef struct { uint32_t start_address; cvk_fmt_t fmt, unused; cvk_tl_shape_t shape, stride; uint32_t rest; } cvk_tl_t;
typedef struct { uint8_t base_reg_index; uint64_t start_address; cvk_fmt_t fmt; cvk_tg_shape_t shape, stride; uint32_t rest; } cvk_tg_t;
typedef struct { const cvk_tg_t *src; const cvk_tl_t *dst; uint32_t unused, rest; } cvk_tdma_g2l_tensor_copy_param_t;
typedef struct { const cvk_tl_t *src; const cvk_tg_t *dst; uint32_t unused, rest; } cvk_tdma_l2g_tensor_copy_param_t;

#define WINDOW uint8_t pad_top, pad_bottom, pad_left, pad_right, stride_h, stride_w
#define FILL int8_t ins_val; uint16_t ins_fp
typedef struct { const cvk_tl_t *ofmap, *ifmap; uint16_t kh, kw; WINDOW; FILL, rest; } cvk_tiu_max_pooling_param_t;
typedef struct {
  const cvk_tl_t *ofmap, *ifmap;
  uint16_t kh, kw; uint32_t insertions; WINDOW; uint16_t avg_pooling_const; uint8_t rshift_bits, unused[3]; FILL;
} cvk_tiu_average_pooling_param_t;
typedef struct {
  const cvk_tl_t *ofmap, *ifmap, *weight, *bias;
  uint32_t constant[3], insertions; uint8_t dilation_h, dilation_w; WINDOW, rshift_bits; int relu_enable; uint8_t unused[5]; FILL;
} cvk_tiu_depthwise_pt_convolution_param_t;
typedef struct {
  const cvk_tl_t *ofmap, *ifmap, *weight, *bias;
  uint32_t insertions; WINDOW, dilation_h, dilation_w; int relu_enable; uint8_t rshift_bits, unused[8]; FILL;
} cvk_tiu_pt_convolution_param_t;

typedef struct {
  const cvk_tl_t *ofmap, *ifmap, *weight, *chl_quan_param;
  int weight_is_const; struct { int16_t val; int is_signed; } weight_const;
  uint32_t insertions; uint8_t dilation_h, dilation_w; WINDOW, unused[6]; FILL;
} cvk_tiu_depthwise_convolution_param_t;

typedef struct cvikernel_context cvk_context_t;
#define SKIP(first, last) void *slots_from_##first[last - first + 1]
#define COMMAND(name) void (*name)(cvk_context_t *, const void *)
typedef struct {
  SKIP(0, 0);
  void (*reset)(cvk_context_t *);
  uint8_t *(*acquire_cmdbuf)(cvk_context_t *, uint32_t *);
  SKIP(3, 4);
  void (*parallel_enable)(cvk_context_t *), (*parallel_disable)(cvk_context_t *);
  SKIP(7, 7);
  cvk_tl_t *(*lmem_alloc_tensor)(cvk_context_t *, cvk_tl_shape_t, cvk_fmt_t, int);
  SKIP(9, 12);
  void (*lmem_init_tensor)(cvk_context_t *, cvk_tl_t *, cvk_tl_shape_t, cvk_fmt_t, int);
  SKIP(14, 19);
  uint32_t (*lmem_tensor_to_size)(cvk_context_t *, cvk_tl_shape_t, cvk_fmt_t, int);
  SKIP(21, 26); COMMAND(tdma_l2g_tensor_copy);
  SKIP(28, 38); COMMAND(tdma_g2l_tensor_copy);
  SKIP(40, 74); COMMAND(tiu_pt_convolution);
  SKIP(76, 76); COMMAND(tiu_max_pooling); COMMAND(tiu_average_pooling); COMMAND(tiu_pt_depthwise_convolution);
  COMMAND(tiu_depthwise_convolution); SKIP(81, 83); COMMAND(tiu_min_pooling);
} cvk_operations_t;

struct cvikernel_context {
  struct { uint32_t unused[7], lmem_size, rest[12]; } info;
  cvk_operations_t *ops;
};
#endif
