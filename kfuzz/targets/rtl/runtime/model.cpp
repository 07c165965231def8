// Lets on_verilator.py make, step and destroy the design. The build defines KFUZZ_PORTS.
#include <memory>

#include "Vtop.h"
#include "verilated.h"
#include "verilated_vcd_c.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {
std::unique_ptr<VerilatedContext> context;
std::unique_ptr<Vtop> top;
std::unique_ptr<VerilatedVcdC> waves;
uint64_t half_period;  // 5 ns, in the design's unit of time
}  // namespace

// `fill` says what each X becomes: 0 for zeros, 1 for ones, and 2 for random bits.
EXPORTED void kfuzz_open(int fill, int seed, const char *waveform) {
  context = std::make_unique<VerilatedContext>();
  context->threads(1);
  context->randReset(fill);
  context->randSeed(seed);
  context->fatalOnError(false);  // a failed assertion then ends the job, and not the process
  context->traceEverOn(waveform != nullptr);
  top = std::make_unique<Vtop>(context.get());
  half_period = 5;
  for (int power = context->timeprecision(); power < -9; power++) half_period *= 10;
  if (waveform) {
    waves = std::make_unique<VerilatedVcdC>();
    top->trace(waves.get(), 99);
    waves->open(waveform);
  }
}

EXPORTED void *kfuzz_port(int index) {
  void *ports[] = {KFUZZ_PORTS};
  return ports[index];
}

// Half a cycle. Returns whether an assertion has failed or $finish has been called.
EXPORTED int kfuzz_step() {
  top->eval();
  if (waves) waves->dump(context->time());
  context->timeInc(half_period);
  return context->gotFinish();
}

EXPORTED void kfuzz_forget_stops() {
  context->gotError(false);
  context->gotFinish(false);
}

EXPORTED void kfuzz_close() {
  if (waves) waves->close();
  waves.reset();
  top.reset();
  context.reset();
}
