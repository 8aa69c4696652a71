"""From steps to better steps: moving work, cutting it into slabs, and laying out memory."""
