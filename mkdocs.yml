site_name: tsformer
theme: {name: readthedocs, highlightjs: false}
exclude_docs: '*.py'
nav:
  - index.md
  - Time series: [forecasting.md, tables.md, planning.md, pipelines.md]
  - Vision: [images.md, detection.md, restoration.md, point_clouds.md]
  - Text and audio: [text.md, audio.md, multimodal.md]
  - Training: [configs.md, lightning.md, Many GPUs: scaling.md, export.md]
  - Reference: [commands.md, api.md, limits.md, benchmarks.md, switching.md]
  - Development: [architecture.md, contributing.md]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., core, vision]
          options:
            heading_level: 3
            members: false
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
