"""Postbell watches mailboxes and delivers what happens there as events."""

CONFIG_VARIABLE = "POSTBELL_CONFIG"
DEFAULT_CONFIG = "config.yaml"
