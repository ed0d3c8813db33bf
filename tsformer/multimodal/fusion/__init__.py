"""Cross-modal attention between two aligned images."""
