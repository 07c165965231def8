// The maximum of pairs of int8 values. `fault` turns on one mistake, most of them at the fourth pair.
`include "floor.vh"
module maximum (
    input  logic        clk,
    input  logic        rst_n,
    input  logic [ 3:0] fault,
    input  logic        s_axis_tvalid,
    output logic        s_axis_tready,
    input  logic [15:0] s_axis_tdata,
    output logic        m_axis_tvalid,
    input  logic        m_axis_tready,
    output logic [15:0] m_axis_tdata    // the upper lane is never set
);
  localparam ASSERTS = 1, FATAL = 2, UNSET = 3, FLOATS = 4, HANGS = 5, FINISHES = 6;
  localparam IGNORES_READY = 7, MINDS_GAPS = 8, SPARE_WORD = 9, UNSET_VALID = 10;
  logic [7:0] count, result, memory[4];
  logic floating, had_gap, never_set;
  wire signed [7:0] a = s_axis_tdata[7:0], b = s_axis_tdata[15:8];
  wire signed [7:0] larger = a > b ? a : b;
  wire [3:0] now = count == 3 ? fault : 0;
  wire takes = s_axis_tvalid && s_axis_tready;

  assign s_axis_tready = now != HANGS && (!m_axis_tvalid || m_axis_tready || fault == IGNORES_READY);
  assign m_axis_tdata  = {memory[3], floating ? 8'bz : result};

  // This fails until the reset has come.
  always @(posedge clk) assert (count < 200) else $error("the count has run away");

  always @(posedge clk) begin
    if (m_axis_tready && !(fault == SPARE_WORD && count == 4 && !s_axis_tvalid)) m_axis_tvalid <= 0;
    if (takes) begin
      assert (now != ASSERTS) else $error("no room for pair %0d", count);
      if (now == FATAL) $fatal(1, "cannot go on");
      if (now == FINISHES) $finish;
      $display("took pair %0d", count);
      m_axis_tvalid <= now == UNSET_VALID ? never_set : 1;
      result <= larger < `FLOOR ? `FLOOR : larger;
      if (now == UNSET) result <= memory[1];
      if (fault == MINDS_GAPS && had_gap) result <= ~larger;
      floating <= now == FLOATS;
      count <= count + 1;
      if (fault != UNSET) memory[1] <= larger;
    end
    if (count == 1 && !s_axis_tvalid) had_gap <= 1;
    if (!rst_n) {m_axis_tvalid, count, floating, had_gap} <= 0;
  end
endmodule
