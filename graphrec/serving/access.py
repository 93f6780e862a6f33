"""Who may call the server."""

import hmac
import ipaddress
import re

from starlette.exceptions import HTTPException

_HOST = re.compile(rb"(?:\[(?P<ipv6>[0-9a-f:]+)\]|(?P<name>[a-z0-9.-]+))(?::\d*)?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class AccessPolicy:
    """With an API key, a request needs the key. Without one, it must not come from a foreign page in a local browser.

    Such a page sends its own origin in the Origin header or, after DNS rebinding, its own name in the Host header.
    """

    def __init__(self, api_key: str | None) -> None:
        self._api_key = None if api_key is None else api_key.encode()
        self._valid_host = b"localhost"  # The last one, since parsing an address costs a tenth of a request.

    def validate(self, path: str, headers: dict[bytes, bytes]) -> None:
        if self._api_key is not None:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            if path != "/health" and not (scheme.lower() == b"bearer" and hmac.compare_digest(key, self._api_key)):
                raise HTTPException(401, "Send the API key as a bearer token.", {"WWW-Authenticate": "Bearer"})
            return
        host = headers.get(b"host", b"localhost").lower()
        if host != self._valid_host:
            match = _HOST.fullmatch(host)
            if not (match and is_loopback((match["ipv6"] or match["name"]).decode())):
                raise HTTPException(
                    403, "The Host header must name a loopback address, unless the server has an API key."
                )
            self._valid_host = host
        if headers.get(b"origin", b"http://" + host).lower() != b"http://" + host:
            raise HTTPException(403, "Requests from other origins are not allowed.")
