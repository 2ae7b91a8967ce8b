site_name: ctrlfwk
site_description: Kubernetes operators in Python
site_dir: .site
strict: true
theme:
  name: readthedocs
  highlightjs: false
hooks: [tests/tools/manual.py]
nav:
  - Overview: index.md
  - tutorial.md
  - Writing an operator:
      - project.md
      - models.md
      - dependencies.md
      - resources.md
      - outside.md
      - cloud.md
      - credentials.md
      - procedures.md
      - steps.md
      - controllers.md
      - webhooks.md
      - conversion.md
      - migrating.md
  - Checking it:
      - testing.md
      - plan.md
      - troubleshooting.md
  - Running it:
      - deploying.md
      - production.md
      - performance.md
  - Reference:
      - api.md
      - architecture.md
      - changelog.md
      - limits.md
      - stored.md
      - versioning.md
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - tables
  - fenced_code
  - admonition
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "!^model_config$"]
            inherited_members: false
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            heading_level: 3
