# The manual's site. Build it with `zensical build --strict`, or preview it with `zensical serve`.
site_name: mmfish
site_description: Find, pose, track and measure fish.
theme:
  name: material
  font: false  # the pages load no fonts from other sites
  features: [content.code.copy, navigation.footer, navigation.sections]
nav:
  - index.md
  - install.md
  - tutorial.md
  - Labels:
      - labels.md
      - splits.md
      - labelling.md
      - review.md
  - Models:
      - keypoints.md
      - topdown.md
      - boxes.md
      - rotated-boxes.md
  - Results:
      - measuring.md
      - field-photos.md
      - stereo.md
      - weights.md
      - tracking.md
      - identities.md
      - counting.md
      - review-tracks.md
      - many-videos.md
      - report.md
      - python.md
  - OpenMMLab:
      - openmmlab.md
      - anchor-fish.md
      - experiments.md
  - Reference:
      - commands.md
      - api.md
      - media.md
      - outputs.md
      - speed.md
      - rendered-fish.md
      - benchmarks.md
      - architecture.md
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - markdown-exec
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            heading_level: 3
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
