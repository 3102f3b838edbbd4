// Each way in which a skipped statement could be missed, in many lanes so that there are clusters.
module lane (
    input clk, rst, go, input [3:0] at, input [255:0] bus, output [31:0] seen
);
  reg [255:0] ram [0:15];
  reg [255:0] held, read, turning;
  reg [7:0] timer, swap_a, swap_b;
  reg [1:0] state;
  reg pulse;
  always @(posedge clk) begin
    pulse <= 0;  // A default that is overridden.
    if (timer != 0) timer <= timer - 1;  // It runs on while no input changes.
    if (timer == 1) pulse <= 1;
    if (go) {held, timer} <= {bus, 4'd0, at};
    if (pulse) ram[at] <= held;
    read <= ram[at];  // The memory changes under an address that does not.
    if (state != 0) turning <= {turning[247:0], turning[255:248]} ^ read;
    if (state == 2) {swap_a, swap_b} <= {swap_b ^ held[7:0], swap_a};
    if (pulse || state != 0) state <= state + 1;
    if (rst) {held, turning, timer, swap_a, swap_b, state, pulse} <= 0;
  end
  // It follows an input within the cycle.
  assign seen = turning[31:0] ^ read[255:224] ^ {swap_a, swap_b, timer, 4'd0, at} ^ {32{go & pulse}};
endmodule

module mixed (
    input clk, rst, input [15:0] go, input [3:0] at, input [255:0] bus, output [511:0] seen
);
  for (genvar n = 0; n < 16; n++) begin : lanes
    wire [3:0] own = at ^ (n == 0 ? 4'd0 : seen[32 * n - 20 +: 4]);
    lane lane (.clk, .rst, .go(go[n]), .at(own), .bus, .seen(seen[32 * n +: 32]));
  end
endmodule
