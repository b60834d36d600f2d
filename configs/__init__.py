"""Model configurations, and the training recipes as data files."""
