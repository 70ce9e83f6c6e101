"""From the options in a MySQL URL, which every provider spells its own way, to PyMySQL's."""

import ssl
from typing import Any

from queuety.model import values
from queuety.model.errors import SettingsError
from queuety.store.engines.addresses import Address

_TLS_MODES = {
    "disabled": ("disable", "false"),
    "preferred": ("prefer",),
    "required": ("require", "true"),
    "verify_ca": (),
    "verify_identity": ("verify_full", "strict", '{"rejectunauthorized":true}'),
}
_MODE_KEYS = ("ssl", "sslaccept", "sslmode", "ssl_mode")
_MEANT_FOR_OTHERS = ("charset", "reconnect", "connect_timeout", "read_timeout", "write_timeout")
# PyMySQL's own switches, strongest first.
_MODE_SWITCHES = {
    "ssl_verify_identity": "verify_identity",
    "ssl_verify_cert": "verify_ca",
    "ssl_disabled": "disabled",
}
_KNOWN = (
    *_MODE_KEYS,
    *_MODE_SWITCHES,
    *_MEANT_FOR_OTHERS,
    "ssl_ca",
    "ssl_cert",
    "ssl_key",
    "unix_socket",
)


def connect_arguments(address: Address) -> dict[str, Any]:
    options = {key.lower().replace("-", "_"): value for key, value in address.options.items()}
    for key in options:
        if key not in _KNOWN:
            hint = values.suggestion(key, [*_KNOWN, "timeout"])
            raise SettingsError(f"unknown option {key!r} in database_url; {hint}")
    if not address.database:
        raise SettingsError("database_url must end with the database's name")
    return {
        "host": address.host,
        "port": address.port or 3306,
        "database": address.database,
        "user": address.user,
        "password": (address.password or "").encode(),
        "unix_socket": options.get("unix_socket"),
        **_tls(options),
    }


def _tls(options: dict[str, str]) -> dict[str, Any]:
    mode = _tls_mode(options)
    if mode in ("disabled", "preferred"):
        return {"ssl_disabled": mode == "disabled"}
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca"))
        if "ssl_cert" in options:
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"))
    except OSError as error:
        raise SettingsError(f"cannot read a certificate named in database_url: {error}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which those that MySQL makes itself fail
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
    return {"ssl": context}


def _tls_mode(options: dict[str, str]) -> str:
    implied = "verify_ca" if "ssl_ca" in options else "required" if "ssl_cert" in options else ""
    switched = [
        it for key, it in _MODE_SWITCHES.items() if options.get(key, "").lower() in ("true", "1")
    ]
    implied = switched[0] if switched else implied
    given = next((options[key] for key in _MODE_KEYS if key in options), implied or "preferred")
    for mode, aliases in _TLS_MODES.items():
        if given.lower().replace("-", "_") in (mode, *aliases):
            return mode
    raise SettingsError(
        f"ssl-mode in database_url must be one of {', '.join(_TLS_MODES)}, not {given!r}"
    )
