"""The decoder-only, encoder-only and encoder-decoder Transformers."""
