"""Connectors that deliver events. They import neither Celery nor the store."""
