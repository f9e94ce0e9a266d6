---
title: gpuyard
changes_file: changelog.yaml
changes_format: combined
notesdir: fragments
keep_fragments: false
ignore_other_fragment_extensions: true
mention_ancestor: false
use_fqcn: true
changelog_nice_yaml: true
output:
  - file: CHANGELOG.rst
    format: rst
sections:
  - [breaking_changes, Steps to take when you upgrade]
  - [major_changes, Added]
  - [minor_changes, Changed]
  - [deprecated_features, Deprecated]
  - [removed_features, Removed]
  - [security_fixes, Security]
  - [bugfixes, Fixed]
  - [known_issues, Known limits]
