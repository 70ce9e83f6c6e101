"""A test's database as Django's."""

from urllib.parse import unquote, urlsplit

ENGINES = {"sqlite": "sqlite3", "postgres": "postgresql", "mysql": "mysql"}


def as_djangos(database):
    entry = {"ENGINE": f"django.db.backends.{ENGINES[database.engine]}", "CONN_MAX_AGE": None}
    if database.engine == "sqlite":
        return entry | {"NAME": str(database.path), "OPTIONS": {"transaction_mode": "IMMEDIATE"}}
    url = urlsplit(database.url)
    login = {"USER": unquote(url.username), "PASSWORD": unquote(url.password or "")}
    place = {"NAME": database.name, "HOST": url.hostname, "PORT": url.port}
    return entry | login | place | {"CONN_HEALTH_CHECKS": True}
