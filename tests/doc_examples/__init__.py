"""One module for each page whose examples need more than the common files: `write_files`, and perhaps `SMALL`."""
