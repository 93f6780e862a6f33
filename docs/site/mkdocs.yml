# Zensical's configuration. assemble.py copies it beside the pages and appends `nav`.
site_name: graphrec
docs_dir: pages
site_dir: site
use_directory_urls: false # so that the site also opens from disk
theme:
  font: false
  features: [content.code.copy, navigation.sections]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_options: { warnings: false }
markdown_extensions:
  - admonition
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
