"""How an answer varies with what is uncertain in the model."""
