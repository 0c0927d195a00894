"""Reading the config file: YAML, variables, validation and the report of its problems."""
