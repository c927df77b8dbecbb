"""What the delegates that wrap another runtime share."""
