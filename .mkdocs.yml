site_name: ctrlfwk
site_description: Kubernetes operators in Python
site_dir: .site
strict: true
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - how-to.md
  - troubleshooting.md
  - Writing an operator:
      - models.md
      - dependencies.md
      - dependency-lists.md
      - resources.md
      - order.md
      - other-writers.md
      - outside.md
      - cloud.md
      - credentials.md
      - procedures.md
      - steps.md
      - background.md
      - any-kind.md
      - controllers.md
      - admission.md
      - conversion.md
      - testing.md
      - plan.md
  - Running it:
      - project.md
      - deploying.md
      - helm.md
      - webhooks.md
      - production.md
      - alerts.md
      - kill-lab.md
      - performance.md
  - Moving over:
      - from-kopf.md
      - from-go.md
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
