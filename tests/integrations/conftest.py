import json
import sys

import pytest
from support.django import as_djangos

import queuety


@pytest.fixture
def manage(database, processes, monkeypatch):
    queuety.configure(database.url)
    monkeypatch.delenv("QUEUETY_DATABASE_URL")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "django_site.settings")
    monkeypatch.setenv("SITE_DATABASE", json.dumps(as_djangos(database)))
    monkeypatch.setenv("SITE_DRIVER", "pymysql")
    return lambda *words, **env: processes.start(sys.executable, "-m", "django", *words, **env)
