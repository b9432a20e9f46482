"""Programs that rebuild the data files in the package. They are not installed with it."""
