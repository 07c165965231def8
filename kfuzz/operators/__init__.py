"""What each kernel is."""
