# A small encoder that labels synthetic sentences. For your own: --data.path FILE, with the columns text and label.
# With few texts, start from BERT, at a rate of 3e-5: class_path tsformer.text.pretrained, name google-bert/bert-base-uncased.
model:
  class_path: tsformer.text.TextClassificationTask
  init_args:
    network:
      class_path: tsformer.text.Encoder
      init_args: {longest: 256, width: 64, depth: 2}
    tokenizer: wordpiece
    optimization: {lr: 2.0e-3}
data:
  class_path: tsformer.text.LabelledText
  init_args: {path: "sample:sentences", batch_size: 32}
trainer:
  default_root_dir: runs/text_classification
  max_epochs: 3
  gradient_clip_val: 1.0
