/* A 1x1 max pool of int8[1, 2, 2, 8], which copies x to y. The first element of x chooses how, from
 * the list WAYS that test_cvikernel.py writes. */
#include <cvikernel/cvikernel.h>
#include <string.h>

#include "kfuzz_cv18xx.h"
#include "ways.h"

int CVI_RT_Init(void **), CVI_RT_DeInit(void *), CVI_RT_Submit(void *), CVI_RT_UnRegisterKernel(void *);
int CVI_RT_SetBaseReg(void *, uint32_t, uint64_t), CVI_RT_RunCmdbuf(void *, void *, uint64_t, uint64_t);
int CVI_RT_LoadCmdbuf(void *, uint8_t *, uint64_t, uint64_t, uint64_t, _Bool, void **);
void *CVI_RT_RegisterKernel(void *, uint32_t), *CVI_RT_MemAlloc(void *, uint64_t);
void CVI_RT_MemFree(void *, void *);
uint64_t CVI_RT_MemGetPAddr(void *);
uint8_t *CVI_RT_MemGetVAddr(void *);

enum { BYTES = 32, A = 0, B = 64, C = 128, D = 192 }; /* four places in local memory */
static cvk_context_t *ctx;
static int rows, pool_stride, source_register, destination_register;

static cvk_tl_t local(uint32_t address) {
  cvk_tl_t tensor;
  ctx->ops->lmem_init_tensor(ctx, &tensor, (cvk_tl_shape_t){1, 2, rows, 8}, CVK_FMT_I8, 1);
  tensor.start_address = address;
  return tensor;
}

static void load(uint32_t to, uint64_t from) {
  cvk_tl_t l = local(to);
  cvk_tg_t g = {source_register, from, CVK_FMT_I8, l.shape, {BYTES, 16, 8, 1}};
  ctx->ops->tdma_g2l_tensor_copy(ctx, &(cvk_tdma_g2l_tensor_copy_param_t){&g, &l});
}

static void store(uint64_t to, uint32_t from) {
  cvk_tl_t l = local(from);
  cvk_tg_t g = {destination_register, to, CVK_FMT_I8, l.shape, {BYTES, 16, 8, 1}};
  ctx->ops->tdma_l2g_tensor_copy(ctx, &(cvk_tdma_l2g_tensor_copy_param_t){&l, &g});
}

static void pool(uint32_t to, uint32_t from) {
  cvk_tl_t y = local(to), x = local(from);
  cvk_tiu_max_pooling_param_t p = {&y, &x, 1, 1, .stride_h = 1, .stride_w = pool_stride};
  ctx->ops->tiu_max_pooling(ctx, &p);
}

static void copy(uint64_t to, uint64_t from) { load(A, from), pool(B, A), store(to, B); }
static void enable(void) { ctx->ops->parallel_enable(ctx); }
static void disable(void) { ctx->ops->parallel_disable(ctx); }

kfuzz_status kfuzz_run(kfuzz_call *call) {
  static void *kept;
  void *runtime = kfuzz_runtime(call), *own;
  uint64_t x = kfuzz_address(call, "x"), y = kfuzz_address(call, "y");
  uint32_t length;
  uint8_t *commands;
  ctx = kfuzz_context(call);
  rows = 2, pool_stride = 1, source_register = destination_register = 0;
  switch (*(const int8_t *)kfuzz_input(call, "x")) { WAYS }
  return KFUZZ_OK;
}
