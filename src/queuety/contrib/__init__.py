"""Integrations with Django, Alembic and Sentry."""
