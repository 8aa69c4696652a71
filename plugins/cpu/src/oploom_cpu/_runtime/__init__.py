"""The native interpreter of a schedule, its threads, and its ways in and out of Python."""
