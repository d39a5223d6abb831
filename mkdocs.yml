site_name: geoswift
strict: true
use_directory_urls: false
theme:
  name: mkdocs
  highlightjs: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            heading_level: 2
nav:
  - Home: index.md
  - Tutorials:
      - tutorials/graph.md
      - tutorials/recommend.md
      - tutorials/tensor.md
      - tutorials/cluster.md
  - How to:
      - auto.md
      - files.md
      - side-tables.md
      - answers.md
      - serving.md
      - updates.md
      - searches.md
      - report.md
      - clusters.md
      - scale.md
      - gpu.md
      - own-model.md
  - Methods:
      - link.md
      - rank.md
      - tensor.md
      - jury.md
      - geoselect.md
      - swift.md
  - Reference:
      - settings.md
      - python.md
      - api.md
      - run-folder.md
      - glossary.md
      - architecture.md
  - Results:
      - quality.md
      - speed.md
