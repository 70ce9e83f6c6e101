"""Invoices for many customers, each in a schema of its own. From this folder, with PostgreSQL:

pip install django django-tenants "psycopg[binary]" cryptography sentry-sdk pydantic aiosmtpd
pip install starlette jinja2 uvicorn prometheus-client    # for the dashboard
export PGDATABASE=billing QUEUETY_ENCRYPTION_KEYS=$(queuety keys generate)
python -m aiosmtpd -n &                                   # prints the mail that it gets
python manage.py migrate_schemas
python manage.py add_customer acme
python manage.py createsuperuser                          # for localhost:8000/admin/
python manage.py queuety work &
python manage.py runserver &
curl acme.localhost:8000/invoices -d email=a@example.com -d cents=900
curl acme.localhost:8000/invoices/1/payments -d cents=900 -d card=tok_visa
curl acme.localhost:8000/balance
python manage.py test
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "billing.settings")
    execute_from_command_line()
