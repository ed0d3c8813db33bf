"""From a file to series on a calendar, and from series to batches."""
