"""The one form of program: op definitions, descs, blocks, their text, and the rewriter."""
