"""Plans where each tensor lives in one arena."""
