/* The plain way to write a depthwise reference: pad a channel, gather each window, add it up. */
#include <fenv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define FOR(i, n) for (int i = 0; i < (n); i++)

void depthwise_u8(const uint8_t *x, const int8_t *weight, int8_t *y, int channels, int height,
                  int width, int k, int pad, int shift) {
  int wide = width + 2 * pad, out_h = height - k + 1, out_w = wide - k + 1;
  uint8_t *padded = calloc(height, wide), *window = malloc(k * k);
  FOR(c, channels) {
    FOR(i, height) memcpy(padded + i * wide + pad, x + (c * height + i) * width, width);
    FOR(i, out_h) FOR(j, out_w) {
      FOR(r, k) FOR(q, k) window[r * k + q] = padded[(i + r) * wide + j + q];
      int32_t sum = 0;
      FOR(t, k * k) sum += window[t] * weight[c * k * k + t];
      sum = (sum + (1 << shift >> 1)) >> shift;
      *y++ = sum < -128 ? -128 : sum > 127 ? 127 : sum;
    }
  }
  free(padded);
  free(window);
}

static float widen(uint16_t bits) {
  uint32_t wide = (uint32_t)bits << 16;
  float value;
  memcpy(&value, &wide, 4);
  return value;
}

/* Ordinary values only: it has none of the device's rules for subnormals and overflow. */
void depthwise_bf16(const uint16_t *x, const uint16_t *weight, uint16_t *y, int channels,
                    int height, int width, int k, int pad, int shift) {
  int wide = width + 2 * pad, out_h = height - k + 1, out_w = wide - k + 1;
  uint16_t *padded = calloc(height * wide, 2);
  float *window = malloc(k * k * sizeof(float));
  int rounding = fegetround();
  fesetround(FE_TOWARDZERO);
  FOR(c, channels) {
    FOR(i, height) memcpy(padded + i * wide + pad, x + (c * height + i) * width, 2 * width);
    FOR(i, out_h) FOR(j, out_w) {
      FOR(r, k) FOR(q, k) window[r * k + q] = widen(padded[(i + r) * wide + j + q]);
      float sum = 0;
      FOR(t, k * k) sum += window[t] * widen(weight[c * k * k + t]);
      uint32_t bits;
      memcpy(&bits, &sum, 4);
      *y++ = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    }
  }
  fesetround(rounding);
  free(padded);
  free(window);
}
