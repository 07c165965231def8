// Average pooling of int8 planes, at one tap a cycle. Each window's sum is multiplied by a
// constant, shifted right with ties going up, and saturated.
module avg_pool #(
    parameter ROUNDING_FAULT = 0  // 1 plants a fault: negative ties go down
) (
    input clk,
    input start,
    output reg busy = 0,

    input [31:0] planes, height, width, out_h, out_w,
    input [15:0] kernel_h, kernel_w,
    input [3:0] stride_h, stride_w, pad_top, pad_left,
    input signed [7:0] fill,
    input [7:0] multiplier,
    input [4:0] shift,

    output [31:0] x_address,
    input signed [7:0] x_data,
    output reg y_write = 0,
    output reg [31:0] y_address,
    output reg signed [7:0] y_data
);
  reg [31:0] plane, out_row, out_column, tap_row, tap_column;
  reg signed [31:0] sum;

  // Above or left of the image, these wrap around to large numbers.
  wire [31:0] row = out_row * stride_h + tap_row - pad_top;
  wire [31:0] column = out_column * stride_w + tap_column - pad_left;
  assign x_address = (plane * height + row) * width + column;

  wire signed [7:0] tap = row < height && column < width ? x_data : fill;
  wire signed [31:0] total = sum + tap * $signed({1'b0, multiplier});
  wire signed [32:0] half = (33'd1 << shift) >> 1;
  wire signed [32:0] nudge = ROUNDING_FAULT && total < 0 && shift > 0 ? half - 1 : half;
  wire signed [32:0] rounded = (total + nudge) >>> shift;

  wire row_ends = tap_column == kernel_w - 1;
  wire window_ends = row_ends && tap_row == kernel_h - 1;
  wire out_row_ends = window_ends && out_column == out_w - 1;
  wire plane_ends = out_row_ends && out_row == out_h - 1;

  always @(posedge clk) begin
    y_write <= busy && window_ends;
    y_address <= (plane * out_h + out_row) * out_w + out_column;
    y_data <= rounded > 127 ? 127 : rounded < -128 ? -128 : rounded;
    if (start) begin
      {plane, out_row, out_column, tap_row, tap_column, sum} <= 0;
      busy <= 1;
    end else if (busy) begin
      sum <= window_ends ? 0 : total;
      tap_column <= row_ends ? 0 : tap_column + 1;
      if (row_ends) tap_row <= window_ends ? 0 : tap_row + 1;
      if (window_ends) out_column <= out_row_ends ? 0 : out_column + 1;
      if (out_row_ends) out_row <= plane_ends ? 0 : out_row + 1;
      if (plane_ends) plane <= plane + 1;
      if (plane_ends && plane == planes - 1) busy <= 0;
    end
  end
endmodule
