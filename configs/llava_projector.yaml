# LLaVA's first stage: only the projector trains, between a pretrained ViT and language model, which are downloaded.
# It runs on synthetic shapes. For your own: --data.path FILE, with the columns image, question and answer.
model:
  class_path: tsformer.multimodal.VisionLanguageTask
  init_args:
    network:
      class_path: tsformer.multimodal.VisionLanguageModel
      init_args:
        image_encoder:
          class_path: tsformer_vision.pretrained
          init_args: {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
        language_model:
          class_path: tsformer.text.pretrained
          init_args: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
        image_size: 96
        pixel_shuffle: 3
    tuning: tsformer_core.tuning.Probe
    optimization: {lr: 1.0e-3, warmup: 0.05}
data:
  class_path: tsformer.multimodal.VisualQuestions
  init_args: {path: "sample:questions", batch_size: 8}
trainer:
  default_root_dir: runs/llava_projector
  max_epochs: 1
  gradient_clip_val: 1.0
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {dirpath: runs/llava_projector, filename: projector, enable_version_counter: false}
