"""What is known of a value before it is computed: its dtype, its sizes, and whether it can change."""
