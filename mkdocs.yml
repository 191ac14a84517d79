site_name: pomdp_inverse
site_description: The rewards that make a recommended policy the best one
use_directory_urls: false  # so that the site also works from a folder, without a server
site_dir: build/site
exclude_docs: __pycache__/

theme:
  name: material
  font: false  # the theme would fetch its fonts from the network
  features: [navigation.tabs, navigation.footer, content.code.copy]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_symbol_type_heading: true
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: public
            docstring_section_style: list

nav:
  - Home: index.md
  - Tutorials:
      - For a health economist: tutorials/health-economics.md
      - For an operations researcher: tutorials/mdp-and-pomdp.md
      - For inverse reinforcement learning: tutorials/inverse-rl.md
      - For someone with patient records: tutorials/patient-records.md
      - tutorials/spreadsheet.md
  - How-to guides:
      - how-to/install.md
      - how-to/build-a-model.md
      - how-to/pomdp-files.md
      - how-to/impute.md
      - how-to/compare.md
      - how-to/guidelines.md
      - how-to/closed-loop-policies.md
      - how-to/populations.md
      - how-to/unknown-probabilities.md
      - how-to/recommend.md
      - how-to/sensitivity.md
      - how-to/sweeps.md
      - how-to/learn.md
      - how-to/reports.md
      - how-to/edit-the-program.md
      - how-to/add-rivals.md
      - how-to/add-objectives-and-blocks.md
      - how-to/write-a-study.md
      - how-to/examples.md
  - Explanation:
      - explanation/method.md
      - explanation/implied-prices.md
      - explanation/searches.md
      - explanation/numerical-accuracy.md
      - explanation/learning.md
      - explanation/dissertation.md
      - explanation/architecture.md
  - Reference:
      - reference/commands.md
      - reference/model-files.md
      - reference/tables.md
      - reference/policies.md
      - reference/mdps.md
      - reference/pomdp-files.md
      - reference/records.md
      - reference/bundled-models.md
      - reference/programs.md
      - reference/solvers.md
      - reference/extending.md
      - reference/results.md
      - reference/comparisons.md
      - reference/calibration.md
      - reference/sensitivity.md
      - reference/sweeps.md
      - reference/outputs.md
      - reference/limits.md
      - reference/performance.md
      - reference/platforms.md
      - Python API:
          - reference/api/index.md
          - reference/api/models.md
          - reference/api/forward.md
          - reference/api/inverse.md
          - reference/api/parts.md
          - reference/api/studies.md
          - reference/api/learning.md
          - reference/api/reports.md
          - reference/api/plots.md
          - reference/api/toolkit.md
  - glossary.md
  - changelog.md
