/* An optional, faster version of `_accumulate` in bf16.py, which documents the arithmetic. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

static inline double in_range(double value) {
  double size = fabs(value);
  return size < FLT_MIN ? 0.0 : size < FLT_MAX ? value : NAN;
}

static inline double add(double a, double b) {
  double total = a + b;
  uint64_t bits;
  memcpy(&bits, &total, sizeof bits);
  bits -= (total == a || total == b) && a * b < 0;
  bits &= UINT64_MAX << 29;
  memcpy(&total, &bits, sizeof bits);
  return in_range(total);
}

static PyObject *accumulate(PyObject *module, PyObject *arguments) {
  Py_buffer total, products;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "w*y*", &total, &products)) return NULL;
  double *sums = total.buf;
  const double *row = products.buf;
  const Py_ssize_t count = total.len / (Py_ssize_t)sizeof *sums;
  for (Py_ssize_t rows = count ? products.len / total.len : 0; rows > 0; rows--, row += count)
    for (Py_ssize_t i = 0; i < count; i++) sums[i] = add(sums[i], in_range(row[i]));
  PyBuffer_Release(&total);
  PyBuffer_Release(&products);
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"accumulate", accumulate, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_bf16_accumulate", NULL, 0, methods};

PyMODINIT_FUNC PyInit__bf16_accumulate(void) { return PyModule_Create(&definition); }
