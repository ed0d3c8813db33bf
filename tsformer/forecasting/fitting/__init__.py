"""Training, fine-tuning and model selection on the user's series."""
