"""What the op modules share."""
