"""The `anyface` command: one module per subcommand."""
