from doc_examples.planning import build_store_table


def write_files():
    build_store_table().to_parquet("warehouse", partition_cols=["region"])
