site_name: einet
site_description: Learn to pick K of N items, step after step
strict: true
use_directory_urls: false # so that the built pages also open from disk
exclude_docs: /hooks/
hooks:
  - docs/hooks/reference.py
  - docs/hooks/repository_files.py
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_options:
              warnings: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/simulator.md
      - tutorials/history.md
      - tutorials/research.md
  - How-to guides:
      - For engineers:
          - how-to/environments.md
          - how-to/simulators.md
          - how-to/simpy.md
          - how-to/constraints.md
          - how-to/assignment.md
          - how-to/improve.md
          - how-to/rules.md
          - how-to/compare.md
          - how-to/agents.md
          - how-to/search.md
          - how-to/one_pass.md
          - how-to/logs.md
          - how-to/serve.md
      - For researchers:
          - how-to/training.md
          - how-to/python.md
          - how-to/gpu.md
          - how-to/cluster.md
          - how-to/scaling.md
          - how-to/algorithms.md
          - how-to/encoders.md
          - how-to/development.md
  - Explanation:
      - explanation/paper.md
      - explanation/method.md
      - explanation/other_agents.md
      - explanation/features.md
      - explanation/verdicts.md
      - explanation/estimates.md
      - explanation/results.md
      - explanation/benchmarks.md
      - explanation/architecture.md
  - Reference:
      - reference/flags.md
      - reference/api.md
      - reference/spaces.md
      - reference/log_format.md
      - reference/switches.md
      - reference/tasks.md
      - reference/metrics.md
      - reference/storage.md
      - reference/glossary.md
