def get_small_options(name, text):
    if name == "token_classification":  # WordPiece training is not deterministic
        return ["--model.tokenizer", "bpe"]
    options = ["--data.source", "sample:sentences", "--data.batch_size", 4, "--model.network.width", 32]
    return options if "multi30k" in name else []
