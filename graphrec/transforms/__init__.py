"""Statistics, features and graphs that are fitted on training rows."""
