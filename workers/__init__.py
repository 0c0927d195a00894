"""The long-running processes. `celery -A postbell.workers` finds the app here."""

from .celery_app import app

__all__ = ["app"]
