"""Judges the certificates that a hosted control plane's pods have."""

from collections.abc import Mapping
from datetime import datetime

from cryptography import x509

from tenantry.fleet.findings import Finding, failed, ok, warning
from tenantry.fleet.plan.cluster import RENEWED_WITHIN


def first_expiry(files: Mapping[str, str]) -> datetime | None:
    """Takes the files of the pods' Secret. It returns None if it has no readable certificate."""
    try:
        found = [
            each
            for name, text in files.items()
            if name.endswith(".crt")
            for each in x509.load_pem_x509_certificates(text.encode())
        ]
    except ValueError:
        return None
    return min((each.not_valid_after_utc for each in found), default=None)


def certificates_finding(tenant: str, files: Mapping[str, str], now: datetime) -> Finding:
    if (expires := first_expiry(files)) is None:
        remedy = f"delete it if it is there, and run: tenantry up {tenant} --refresh"
        return failed("hosted-certificates", f"its control plane's Secret is missing or damaged; {remedy}")
    date, remedy = f"{expires:%Y-%m-%d}", f"to renew them, run: tenantry up {tenant}"
    if expires <= now:
        return failed("hosted-certificates", f"its control plane's certificates expired on {date}; {remedy}")
    if expires - now < RENEWED_WITHIN:
        return warning("hosted-certificates", f"its control plane's certificates expire on {date}; {remedy}")
    return ok("hosted-certificates", f"its control plane's certificates last until {date}")
