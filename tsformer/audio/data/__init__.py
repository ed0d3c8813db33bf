"""Audio files, labeled recordings and their data modules."""
