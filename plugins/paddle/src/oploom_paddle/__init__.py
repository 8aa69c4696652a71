"""Open and fine-tune Paddle inference models with oploom."""

OPLOOM_API = 1
