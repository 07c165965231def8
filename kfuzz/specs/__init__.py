"""What each kernel takes and what each device supports, as data."""
