"""The graph of flat arrays that fusion works on."""
