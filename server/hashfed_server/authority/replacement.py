"""Replacing the authority's key: the two steps, and which owners have followed."""

from cryptography import x509

from hashfed.errors import HashfedError
from hashfed.trust import certificates
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.store.audit import COORDINATOR


def owners_behind(folder: CoordinatorFolder) -> list[str]:
    """The members that have no certificate from the newest authority."""
    known = folder.authorities.read()
    newest = (known.next or known.current).certificate
    return [
        owner.name
        for owner in folder.roster.owners().values()
        if not owner.revoked
        and not certificates.is_issued_by(x509.load_pem_x509_certificate(owner.certificate), newest)
    ]


def summary(folder: CoordinatorFolder) -> str:
    known, behind = folder.authorities.read(), ", ".join(owners_behind(folder))
    text = f"The authority's fingerprint is {known.current.fingerprint}."
    if known.next is None:
        return text + (
            f" Only a retired key has certified {behind}. Invite them again, or revoke them." * bool(behind)
        )
    progress = (
        f"It has yet to reach {behind}. Owners fetch it while they run, once they have upgraded."
        if behind
        else "Every owner has it."
    )
    return (
        f"{text} The next one's is {known.next.fingerprint}. {progress} "
        "The old key is trusted until `hashfed coordinator authority retire`."
    )


def begin(folder: CoordinatorFolder) -> str:
    if folder.authorities.replace():
        folder.audit.note("authority", COORDINATOR, "made the next key")
        folder.audit.flush()
    return f"{summary(folder)}\nMake a backup now: earlier ones lack the next key."


def finish(folder: CoordinatorFolder, *, now: bool) -> str:
    known, behind = folder.authorities.read(), owners_behind(folder)
    if known.next is None:
        raise HashfedError("There is no next key. Run `hashfed coordinator authority replace` first.")
    if behind and not now:
        raise HashfedError(
            f"The next key has yet to reach {', '.join(behind)}, so they would need new invites. Wait until "
            "they have upgraded and run; or, if the old key has leaked, add --now."
        )
    invited = sorted({*behind, *folder.roster.open_invites()})
    folder.authorities.retire()
    folder.roster.void_invites("authority", f"retired key {known.current.fingerprint}")
    return (
        f"Retired the old key. The authority's fingerprint is {known.next.fingerprint}.\n"
        + (f"Send a new invite to {', '.join(invited)}." if invited else "Nobody needs a new invite.")
        + " Certify again each broker that runs on another machine." * folder.database.is_shared
        + f" Make a backup, and give {folder.authority_file} to any monitor."
    )
