"""What a build would do, from its scripts. None of them is run."""
