// {{ manifest.cases|length }} cases of {{ manifest.kernel|comment }} for {{ manifest.target|comment }}, from kfuzz export with seed {{ manifest.seed }}.
// Include this inside a module. Case i is in the folder case_%03d.
localparam CASES = {{ manifest.cases|length }};
localparam WIDTH = {{ manifest.width }};  // bits in a word, whose low bits hold its first byte
localparam PARAMS = {{ params|length }};  // 64-bit words in params.hex; read a float with $bitstoreal

// Indices into params.hex. A tensor that a case lacks has no words.
{% for name, value in params %}
localparam {{ name }} = {{ value }};
{% endfor %}

// The codes of enumerated parameters.
{% for name, value in choices %}
localparam {{ name }} = {{ value }};
{% endfor %}

// The maximum sizes over all cases.
{% for name, value in maxima %}
localparam {{ name }} = {{ value }};
{% endfor %}

// Offsets of registers. A write is 80 bits: the offset, then the value.
localparam R_END = 16'hffff;
{% for name, value in registers %}
localparam {{ name }} = 16'h{{ "%04x"|format(value) }};
{% endfor %}
