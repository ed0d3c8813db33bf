"""Tables beyond the memory of one process: Parquet in partitions, Dask DataFrames, and Dask clusters."""
