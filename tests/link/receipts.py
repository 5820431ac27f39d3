from tests.support import eventually


def cited(receipt, host):
    """The kinds of evidence that came from that host."""
    return [piece["kind"] for piece in receipt["evidence"] if piece["source"].endswith(f"@{host}")]


def said(receipt):
    return " ".join(piece["observed"] for piece in receipt["evidence"])


def arrived(rig, name, count=1):
    return eventually(lambda: len(mail := rig.inbox(name, limit=1000)) >= count and mail)
