// A second top module for Icarus Verilog.
module kfuzz_waveform;
  reg [8*256-1:0] file;
  initial
    if ($value$plusargs("kfuzz_waveform=%s", file)) begin
      $dumpfile(file);
      $dumpvars(0, `KFUZZ_TOP);
    end
endmodule
