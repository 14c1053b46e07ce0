# The actions are pinned to commits, which only this keeps up to date.
version: 2
updates:
  - package-ecosystem: github-actions
    directories: [/, /.github/actions/rust]
    schedule:
      interval: monthly
    groups:
      actions:
        patterns: ["*"]
