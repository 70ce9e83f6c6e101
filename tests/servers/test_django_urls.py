"""The URL that is made from an entry of DATABASES, and the one that version 0.1 made."""

from pathlib import Path

from support.django_addresses import ask

ENTRIES = {
    "postgresql": [
        (
            {"USER": "a@b", "PASSWORD": "p/#", "HOST": "db", "PORT": 6432},
            "postgresql://a%40b:p%2F%23@db:6432/shop",
            None,
        ),
        (
            {"HOST": "/run/Pg", "OPTIONS": {"sslmode": "require", "pool": True}},
            "postgresql:///shop?sslmode=require&host=%2Frun%2FPg",
            None,
        ),
        (
            {"NAME": "", "OPTIONS": {"service": "s", "assume_role": "r"}},
            "postgresql:///?service=s&role=r",
            "postgresql:///?service=s&options=-c%20role%3Dr",
        ),
        (
            {"HOST": "db", "OPTIONS": {"host": "overruled"}},
            "postgresql://db/shop",
            "postgresql://overruled/shop",
        ),
    ],
    "mysql": [
        (
            {"HOST": "/run/my.sock", "OPTIONS": {"ssl_ca": "ca.pem", "init_command": "DO 1"}},
            "mysql:///shop?ssl_ca=ca.pem&unix_socket=%2Frun%2Fmy.sock",
            None,
        ),
        ({"NAME": "", "OPTIONS": {"read_default_file": "my.cnf"}}, "mysql://u:5%25@db/first", None),
        (
            {"NAME": "", "OPTIONS": {"read_default_file": "my.cnf", "read_default_group": "two"}},
            "mysql://db2/second",
            "mysql://u:5%25@db/first",
        ),
        (
            {"HOST": "db", "OPTIONS": {"init_command": "SET @a = 1; USE other;"}},
            "mysql://db/other",
            "mysql://db/shop",
        ),
    ],
    "sqlite3": [
        ({"NAME": "a?b%20.db"}, "sqlite:///{here}/a%3Fb%2520.db", None),
        ({"NAME": "file://localhost/srv/a%20b.db?cache=private"}, "sqlite:////srv/a%20b.db", None),
        ({"NAME": "file:a%20b.db"}, "sqlite:///{here}/a%20b.db", "sqlite:///{here}/a%2520b.db"),
        ({"NAME": "file::memory:?cache=shared"}, "sqlite:///%3Amemory%3A?mode=memory", None),
    ],
}


def test_the_url_is_made_from_what_django_gives_its_driver(processes):
    first = ["[client]", "user = u", 'password = "5%"', "host = db", "database = first"]
    Path("my.cnf").write_text("\n".join([*first, "[two]", "host = db2", "database = second"]))
    Path("a%20b.db").touch()
    entries, expected = {}, {}
    for vendor, cases in ENTRIES.items():
        for entry, *urls in cases:
            name = f"{vendor} {entry}"
            entries[name] = {"ENGINE": f"django.db.backends.{vendor}", "NAME": "shop"} | entry
            expected[name] = [url and url.format(here=Path.cwd()) for url in urls]
    assert ask(processes, "urls", entries) == expected
