import os
from pathlib import Path

SECRET_KEY = "for this example only"
DEBUG = True
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "queuety.contrib.django",
    "accounts",
]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": Path(__file__).parents[1] / "shop.db",
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}
QUEUETY = {"max_execution_time": 30}
EMAIL_PORT = int(os.environ.get("SMTP_PORT", "8025"))
