"""A Verilog design in a simulator that stays alive, driven by the user's Python testbench."""
