"""From a model, its data and the options to the programs that take a step."""
