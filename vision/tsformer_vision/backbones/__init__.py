"""Image networks: plain modules, tensors in and out."""
