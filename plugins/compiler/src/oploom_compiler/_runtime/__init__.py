"""What native devices share to run a schedule, to describe it and to keep its code."""
