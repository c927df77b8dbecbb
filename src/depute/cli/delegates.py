"""`depute delegates`"""

from depute.cli.terminal import JsonFlag, print_json, table
from depute.runtime.delegation.availability import survey


def delegates(as_json: JsonFlag = False) -> None:
    """List the delegates, and whether each works here."""
    found = survey()
    if as_json:
        print_json({"delegates": found})
        return
    rows = [
        (d.name, "yes" if d.available else "no", d.device or "", d.reason or d.description or "")
        for d in found
    ]
    table(["delegate", "works here", "device", ""], rows)
