"""Image data: layouts on disk, decoding, transforms, splits and data modules."""
