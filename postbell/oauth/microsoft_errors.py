"""What fixes each of the refusals that Microsoft's token service numbers as AADSTS codes."""

import re

from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.oauth.endpoint import Reply, describe

_APP = "in the app's registration at entra.microsoft.com"
_THROTTLED = (50196, 90055)
_THROTTLED_SECONDS = 60
_FIXES = {
    code: fix
    for codes, fix in [
        ((700016,), "set `client_id` and `tenant` to the IDs on the app's Overview page"),
        ((90002, 900023, 50059, 50194), "set `tenant` to the ID on the app's Overview page"),
        ((7000215,), f"set `client_secret` to a secret's Value, not its ID, {_APP}"),
        ((7000222,), f"make a new `client_secret` {_APP}, under Certificates & secrets"),
        ((700027,), f"upload the certificate {_APP}, under Certificates & secrets"),
        ((700024,), "set this machine's clock right"),
        ((7000218,), f"turn on Allow public client flows {_APP}, under Authentication"),
        ((65001, 90094, 70011), f"add the permission and grant admin consent {_APP}"),
        ((53003,), "have an admin allow this sign-in in the Conditional Access policy"),
    ]
    for code in codes
}


def explain(refusal: Reply, retry_command: str) -> PostbellError:
    said = f'Microsoft gave no token ("{describe(refusal)}")'
    number = re.search(r"AADSTS(\d{1,9})", str(refusal.get("error_description")))
    code = int(number[1]) if number else 0
    if code in _THROTTLED:
        return Unavailable(f"{said}.", retry_after=_THROTTLED_SECONDS)
    fix = _FIXES.get(code)
    if not fix and refusal["error"] in ("invalid_client", "unauthorized_client"):
        fix = f"compare `client_id`, `tenant` and any secret with those {_APP}"
    return CredentialsRejected(f"{said}; {f'{fix}, then ' if fix else ''}run `{retry_command}`.")
