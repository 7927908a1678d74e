site_name: tensorops
strict: true
validation: { anchors: warn, omitted_files: warn }
nav:
  - Start: index.md
  - Guides:
      - Semantics: semantics.md
      - Masking: masking.md
      - Modules: modules.md
      - Saving and loading: files.md
      - Limits: limits.md
      - Recipes: recipes.md
      - Migration: migration.md
      - Types: typing.md
      - Testing: testing.md
      - Backends: backends.md
      - Dask and sharded JAX: scaling.md
      - Performance: performance.md
  - Libraries:
      - Sparse to dense: sparse.md
      - Strided storage: strided.md
      - Labeled blocks: labeled.md
  - Ops: ops.md
  - Reference: reference.md
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, { toc: { permalink: true } }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., backends, conformance]
          options:
            extensions: [docs/fence_examples.py]
            filters: ["!^_"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
exclude_docs: "*.py"
