"""The Celery tasks. Each joins a connector to the store."""
