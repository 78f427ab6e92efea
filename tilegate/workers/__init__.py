"""The Celery worker, its sandbox and the reconciler."""
