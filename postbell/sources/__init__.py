"""Connectors that fetch events. They import neither Celery nor the store."""
