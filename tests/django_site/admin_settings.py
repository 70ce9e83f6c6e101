from django_site.settings import *  # noqa: F403
from django_site.settings import DATABASES, INSTALLED_APPS

INSTALLED_APPS += [
    f"django.contrib.{it}" for it in ("admin", "auth", "contenttypes", "messages", "sessions")
]
DATABASES["default"]["ATOMIC_REQUESTS"] = True
ROOT_URLCONF = "django_site.checks.dashboard"
STATIC_URL = "static/"
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": _PROCESSORS},
    }
]
