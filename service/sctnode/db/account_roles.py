"""What an account may do. The command line imports this for its help, so it stays light."""

from enum import StrEnum


class AccountRole(StrEnum):
    """An account's role. Each may do all that the roles before it may."""

    VIEWER = "viewer"
    PHYSICIST = "physicist"
    ADMIN = "admin"

    def covers(self, needed: "AccountRole") -> bool:
        ladder = list(AccountRole)
        return ladder.index(self) >= ladder.index(needed)
