"""A certificate for 127.0.0.1 that is its own authority."""

from tests.support import need


def self_signed(rig, name="server"):
    """Return the paths of the certificate and its key."""
    cert, key = rig.root / f"{name}.crt", rig.root / f"{name}.key"
    made = rig.run(
        *(
            need("openssl"),
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:prime256v1",
            "-nodes",
        ),
        *("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-days", "2"),
        *("-addext", "keyUsage=digitalSignature,keyCertSign", "-keyout", key, "-out", cert),
    )
    assert made.code == 0, made.err
    return cert, key
