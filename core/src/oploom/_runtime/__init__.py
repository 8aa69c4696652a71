"""Running blocks and programs: operators, devices, plans and the executor."""
