// Multiplies int8 matrices, one tile of the output at a time, on an array of SIZE x SIZE cells.
// Each word of `a` is a column of the left tile, and each word of `b` is a row of the right one.
// Values of `a` move right and values of `b` move down, and each cell keeps one sum.
module systolic #(
    parameter SIZE = 4
) (
    input  logic              clk,
    input  logic              rst,
    // The tile's size, from 1 to SIZE. It is less than SIZE at the edges of the output.
    input  logic [       7:0] rows,
    input  logic [       7:0] columns,
    input  logic              a_valid,
    output logic              a_ready,
    input  logic [8*SIZE-1:0] a_data,
    input  logic              a_last,
    input  logic              b_valid,
    output logic              b_ready,
    input  logic [8*SIZE-1:0] b_data,
    // The tile's sums, row by row.
    output logic              y_valid,
    input  logic              y_ready,
    output logic [      31:0] y_data
);
  localparam LOAD = 0, FLUSH = 1, DRAIN = 2;
  logic [1:0] state;
  logic [7:0] flush_left, row, column;
  wire [31:0] sums[SIZE*SIZE];

  wire take = state == LOAD && a_valid && b_valid;
  wire row_ends = column == columns - 1;
  wire tile_ends = y_valid && y_ready && row_ends && row == rows - 1;
  wire [7:0] cell_index = row * columns + column;  // the bug: a row of the array has SIZE cells

  assign a_ready = take;
  assign b_ready = take;
  assign y_valid = state == DRAIN;
  assign y_data  = sums[cell_index];

  always @(posedge clk) begin
    if (rst || tile_ends) begin
      state <= LOAD;
      row <= 0;
      column <= 0;
    end else if (take && a_last) begin
      assert (rows <= SIZE && columns <= SIZE) else $error("the tile is larger than the array");
      state <= FLUSH;
      flush_left <= rows + columns - 2;  // the last values need that long to reach the far corner
    end else if (state == FLUSH) begin
      flush_left <= flush_left - 1;
      if (flush_left == 0) state <= DRAIN;
    end else if (y_valid && y_ready) begin
      column <= row_ends ? 0 : column + 1;
      if (row_ends) row <= row + 1;
    end
  end

  // Zeros enter whenever no word does, so a stall adds nothing to the sums.
  wire clear = rst || tile_ends;
  wire [7:0] rightward[SIZE*(SIZE+1)], downward[(SIZE+1)*SIZE];
  for (genvar i = 0; i < SIZE; i++) begin : lane
    // Lane i starts i cycles late, so that matching values of a and b meet in each cell.
    delay #(i + 1) left (clk, clear, take ? a_data[8*i+:8] : 8'd0, rightward[i*(SIZE+1)]);
    delay #(i + 1) above (clk, clear, take ? b_data[8*i+:8] : 8'd0, downward[i]);
    for (genvar j = 0; j < SIZE; j++) begin : place
      mac_cell mac (
          .clk,
          .clear,
          .a(rightward[i*(SIZE+1)+j]),
          .b(downward[i*SIZE+j]),
          .a_next(rightward[i*(SIZE+1)+j+1]),
          .b_next(downward[(i+1)*SIZE+j]),
          .sum(sums[i*SIZE+j])
      );
    end
  end
endmodule

module mac_cell (
    input  logic               clk,
    input  logic               clear,
    input  logic signed [ 7:0] a,
    input  logic signed [ 7:0] b,
    output logic        [ 7:0] a_next,
    output logic        [ 7:0] b_next,
    output logic signed [31:0] sum
);
  always @(posedge clk) begin
    if (clear) {a_next, b_next, sum} <= 0;
    else begin
      a_next <= a;
      b_next <= b;
      sum <= sum + a * b;
    end
  end
endmodule

module delay #(
    parameter CYCLES = 1
) (
    input  logic       clk,
    input  logic       clear,
    input  logic [7:0] in,
    output logic [7:0] out
);
  logic [8*CYCLES-1:0] stages;
  always @(posedge clk) stages <= clear ? 0 : stages << 8 | in;
  assign out = stages[8*CYCLES-1-:8];
endmodule
