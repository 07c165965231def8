/* A faster twin of `sums_bf16` in cv18xx.py, which says what it computes. It is optional. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <fenv.h>
#include <float.h>
#include <math.h>

#define FOR(i, n) for (Py_ssize_t i = 0; i < (n); i++)

/* A subnormal counts as zero. Rounding toward zero stops at FLT_MAX, which so marks an overflow. */
static inline float checked(float value) {
  float size = fabsf(value), flushed = size < FLT_MIN ? 0.0f : value;
  return size < FLT_MAX ? flushed : NAN;
}

static inline void add_row(float *restrict sums, const float *restrict row, Py_ssize_t step,
                           Py_ssize_t count, float weight) {
  FOR(j, count) sums[j] = checked(sums[j] + checked(row[j * step] * weight));
}

/* It is not inlined, so that no compiler moves its arithmetic past the change of rounding. */
__attribute__((noinline)) static void add_taps(const Py_buffer *view, const float *weights,
                                               const float *bias, float *sums) {
  const Py_ssize_t *shape = view->shape, *bytes = view->strides;
  const Py_ssize_t channels = shape[3], out_w = shape[5], step = bytes[5] / (Py_ssize_t)sizeof *sums;
  FOR(n, shape[2]) FOR(c, channels) FOR(i, shape[4]) {
    const char *window = (const char *)view->buf + n * bytes[2] + c * bytes[3] + i * bytes[4];
    FOR(r, shape[0]) FOR(q, shape[1]) {
      const float *row = (const float *)(window + r * bytes[0] + q * bytes[1]);
      float weight = weights[(r * shape[1] + q) * channels + c];
      if (step == 1) add_row(sums, row, 1, out_w, weight); /* which can be vectorised */
      else add_row(sums, row, step, out_w, weight);
    }
    add_row(sums, &bias[c], 0, out_w, 1);
    sums += out_w;
  }
}

static PyObject *accumulate(PyObject *module, PyObject *arguments) {
  PyObject *taps;
  Py_buffer view, weights, bias, sums;
  int rounding = fegetround();
  (void)module;
  if (!PyArg_ParseTuple(arguments, "Oy*y*w*", &taps, &weights, &bias, &sums)) return NULL;
  if (PyObject_GetBuffer(taps, &view, PyBUF_STRIDES) == 0) {
    fesetround(FE_TOWARDZERO);
    add_taps(&view, weights.buf, bias.buf, sums.buf);
    fesetround(rounding);
    PyBuffer_Release(&view);
  }
  PyBuffer_Release(&weights);
  PyBuffer_Release(&bias);
  PyBuffer_Release(&sums);
  if (PyErr_Occurred()) return NULL;
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"accumulate", accumulate, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_bf16_sums", NULL, 0, methods};

PyMODINIT_FUNC PyInit__bf16_sums(void) { return PyModule_Create(&definition); }
