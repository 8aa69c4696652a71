"""How hard the stress tests try. OPLOOM_STRESS=2000 gives each so many examples, and 2000:7 sets the seed too."""

import os

FULL = "OPLOOM_STRESS" in os.environ
COUNT, SEED = map(int, [*os.environ.get("OPLOOM_STRESS", "40").split(":"), 0][:2])
