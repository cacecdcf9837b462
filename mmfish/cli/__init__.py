"""The `mmfish` command: a thin file a subcommand."""
