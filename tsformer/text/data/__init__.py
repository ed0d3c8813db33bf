"""Text files, and the batches made from them."""
