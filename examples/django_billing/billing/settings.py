import os

import sentry_sdk

from queuety.contrib.sentry import QueuetyIntegration

SECRET_KEY = "for this example only"
DEBUG = True  # which allows localhost and its subdomains

# Each job runs with the tenant, the language and the time zone of the code that dispatched it.
QUEUETY = {"carry": ["tenant", "language", "time_zone"]}

sentry_sdk.init(os.environ.get("SENTRY_DSN"), integrations=[QueuetyIntegration()])

ADMINS = [("Operations", "ops@example.com")]
EMAIL_PORT = int(os.environ.get("SMTP_PORT", "8025"))
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"mail": {"class": "django.utils.log.AdminEmailHandler", "level": "ERROR"}},
    "loggers": {"queuety": {"handlers": ["mail"]}},
}

SHARED_APPS = [
    "django_tenants",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "queuety.contrib.django",
    "customers",
]
TENANT_APPS = ["invoices"]
INSTALLED_APPS = SHARED_APPS + TENANT_APPS
TENANT_MODEL, TENANT_DOMAIN_MODEL = "customers.Customer", "customers.Domain"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
DATABASES = {
    "default": {
        "ENGINE": "django_tenants.postgresql_backend",
        "NAME": os.environ.get("PGDATABASE", "billing"),
        **{it: os.environ.get(f"PG{it}", "") for it in ("HOST", "PORT", "USER", "PASSWORD")},
    }
}

ROOT_URLCONF, PUBLIC_SCHEMA_URLCONF = "invoices.urls", "billing.urls"
SHOW_PUBLIC_IF_NO_TENANT_FOUND = True
STATIC_URL = "static/"
MIDDLEWARE = [
    "django_tenants.middleware.main.TenantMainMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
