// Runs a hex suite of cv18xx.avg_pool on the unit. It works at any word width.
//   +suite=FOLDER    where the suite is
//   +outputs=FOLDER  also writes the unit's outputs there, for `kfuzz check`
module testbench;
  parameter ROUNDING_FAULT = 0;
  `include "suite.vh"
  localparam BYTES = WIDTH / 8;

  reg [63:0] p[0:PARAMS-1];
  reg [WIDTH-1:0] x[0:MAX_WORDS_X-1], y[0:MAX_WORDS_Y-1], expected[0:MAX_WORDS_Y-1];

  reg clk = 0, start = 0;
  always #1 clk = !clk;

  wire busy, y_write;
  wire [31:0] x_address, y_address;
  wire [7:0] y_data;
  wire [WIDTH-1:0] x_word = x[x_address/BYTES];
  always @(posedge clk) if (y_write) y[y_address/BYTES][8*(y_address%BYTES)+:8] <= y_data;

  avg_pool #(ROUNDING_FAULT) unit (
      .clk(clk), .start(start), .busy(busy),
      .planes(p[P_BATCH][31:0] * p[P_CHANNELS][31:0]),
      .height(p[P_HEIGHT][31:0]), .width(p[P_WIDTH][31:0]),
      .out_h(p[P_OUT_H][31:0]), .out_w(p[P_OUT_W][31:0]),
      .kernel_h(p[P_KERNEL_H][15:0]), .kernel_w(p[P_KERNEL_W][15:0]),
      .stride_h(p[P_STRIDE_H][3:0]), .stride_w(p[P_STRIDE_W][3:0]),
      .pad_top(p[P_PAD_TOP][3:0]), .pad_left(p[P_PAD_LEFT][3:0]),
      .fill(p[P_INS_VAL][7:0]), .multiplier(p[P_AVG_CONST][7:0]), .shift(p[P_RSHIFT][4:0]),
      .x_address(x_address), .x_data(x_word[8*(x_address%BYTES)+:8]),
      .y_write(y_write), .y_address(y_address), .y_data(y_data)
  );

  string suite, outputs, name;
  integer failed = 0;

  task load;
    p[P_WORDS_Y] = 'x;
    $readmemh({suite, "/", name, "/params.hex"}, p);
    if (p[P_WORDS_Y] === 'x) $fatal(1, "%s/%s is missing", suite, name);
    // What is not loaded or not written stays x, and so fails.
    for (int i = 0; i < p[P_WORDS_X]; i++) x[i] = 'x;
    for (int i = 0; i < p[P_WORDS_Y]; i++) {y[i], expected[i]} = 'x;
    $readmemh({suite, "/", name, "/x.hex"}, x, 0, p[P_WORDS_X] - 1);
    $readmemh({suite, "/", name, "/y.expected.hex"}, expected, 0, p[P_WORDS_Y] - 1);
  endtask

  task compare;
    reg signed [7:0] got, want;
    integer wrong;
    wrong = 0;
    for (int i = 0; i < p[P_ELEMENTS_Y]; i++) begin
      got  = y[i/BYTES][8*(i%BYTES)+:8];
      want = expected[i/BYTES][8*(i%BYTES)+:8];
      if ((got == want) !== 1) begin
        if (wrong == 0)
          $display("%s: y[%0d, %0d, %0d, %0d]: expected %0d, got %0d", name,
                   i / p[P_OUT_W] / p[P_OUT_H] / p[P_CHANNELS],
                   i / p[P_OUT_W] / p[P_OUT_H] % p[P_CHANNELS],
                   i / p[P_OUT_W] % p[P_OUT_H], i % p[P_OUT_W], want, got);
        wrong++;
      end
    end
    failed += wrong > 0;
  endtask

  initial begin
    if (!$value$plusargs("suite=%s", suite)) $fatal(1, "give +suite=FOLDER");
    for (int index = 0; index < CASES; index++) begin
      name = $sformatf("case_%03d", index);
      load;
      @(negedge clk) start = 1;
      @(negedge clk) start = 0;
      wait (!busy);
      repeat (2) @(negedge clk);
      compare;
      if ($value$plusargs("outputs=%s", outputs))
        $writememh({outputs, "/", name, ".y.hex"}, y, 0, p[P_WORDS_Y] - 1);
    end
    $display("%0d passed, %0d failed", CASES - failed, failed);
    if (failed) $fatal(1, "the unit is wrong");
    $finish;
  end
endmodule
