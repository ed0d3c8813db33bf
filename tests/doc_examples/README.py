from doc_examples.detection import SMALL, write_files

__all__ = ["SMALL", "write_files"]
