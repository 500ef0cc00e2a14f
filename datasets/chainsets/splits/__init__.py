"""Training, validation and test splits that keep related chains together."""
