"""Rules that remove work or make it cheaper."""
