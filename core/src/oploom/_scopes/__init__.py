"""Where the values of state live, before a run and after it."""
