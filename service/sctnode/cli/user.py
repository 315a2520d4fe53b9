"""`sctnode user`."""

import sys
from datetime import timedelta
from typing import Annotated

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, node_session, operator
from sctnode.clock import utc_now
from sctnode.db.account_roles import AccountRole

Name = Annotated[str, typer.Argument(help="The account's name.")]


def user_commands() -> typer.Typer:
    app = typer.Typer(help="Manage the accounts of the status page.", no_args_is_help=True)
    for command in (add, password, role, token, remove):
        app.command()(command)
    app.command("list")(list_users)
    return app


def add(
    name: Name,
    config: ConfigFile = DEFAULT_CONFIG,
    role: Annotated[
        AccountRole | None, typer.Option(help="By default the first account is an admin, and later ones are viewers.")
    ] = None,
) -> None:
    """Make an account. The password is asked for, or read from standard input."""
    from sctnode.accounts.users import Person, add_account, list_accounts

    password_hash = _new_password()
    with node_session(config, writing=True) as (session, _):
        role = role or (AccountRole.VIEWER if list_accounts(session) else AccountRole.ADMIN)
        add_account(session, Person(name, role), password_hash, utc_now(), operator())
    print(f"{name} can now log in, with the role {role}.")


def password(name: Name, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Change an account's password, and end its logins and API tokens."""
    from sctnode.accounts.users import set_password

    password_hash = _new_password()
    with node_session(config, writing=True) as (session, _):
        set_password(session, name, password_hash, utc_now(), operator())
    print(f"The password of {name} is changed.")


def role(name: Name, role: AccountRole, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Change an account's role. A viewer reads, a physicist acts on jobs, and an admin also manages accounts."""
    from sctnode.accounts.users import set_role

    with node_session(config, writing=True) as (session, _):
        set_role(session, name, role, utc_now(), operator())
    print(f"{name} now has the role {role}.")


def token(
    name: Name,
    config: ConfigFile = DEFAULT_CONFIG,
    days: Annotated[int, typer.Option(min=1, max=730, help="How long it lasts.")] = 90,
) -> None:
    """Print a new API token that acts as this account. Changing the password ends it."""
    from sctnode.accounts.logins import issue_api_token

    with node_session(config, writing=True) as (session, _):
        secret = issue_api_token(session, name, timedelta(days=days), utc_now(), operator())
    print(secret)


def remove(name: Name, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Remove an account."""
    from sctnode.accounts.users import remove_account

    with node_session(config, writing=True) as (session, _):
        remove_account(session, name, utc_now(), operator())
    print(f"{name} is removed.")


def list_users(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """List the accounts and their roles."""
    from sctnode.accounts.users import list_accounts

    with node_session(config) as (session, _):
        lines = [f"{person.name} ({person.role})" for person in list_accounts(session)]
    print("\n".join(lines) or "No accounts yet. Make one with `sctnode user add NAME`.")


def _new_password() -> str:
    """Ask for a password, or read it from standard input, and return its hash."""
    from sctnode.accounts.users import hashed

    if sys.stdin.isatty():
        return hashed(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return hashed(sys.stdin.readline().rstrip("\r\n"))
