"""`sctnode user`."""

import sys
from typing import Annotated

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, node_session

Name = Annotated[str, typer.Argument(help="The account's name.")]


def user_commands() -> typer.Typer:
    app = typer.Typer(help="Manage the accounts of the status page.", no_args_is_help=True)
    for command in (add, password, remove):
        app.command()(command)
    app.command("list")(list_users)
    return app


def add(name: Name, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Make an account. The password is asked for, or read from standard input."""
    from sctnode.web.accounts import add_user

    secret = _new_password()
    with node_session(config, writing=True) as (session, _):
        add_user(session, name, secret)
    print(f"{name} can now log in.")


def password(name: Name, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Change an account's password, and log it out everywhere."""
    from sctnode.web.accounts import set_password

    secret = _new_password()
    with node_session(config, writing=True) as (session, _):
        set_password(session, name, secret)
    print(f"The password of {name} is changed.")


def remove(name: Name, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Remove an account."""
    from sctnode.web.accounts import remove_user

    with node_session(config, writing=True) as (session, _):
        remove_user(session, name)
    print(f"{name} is removed.")


def list_users(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """List the accounts."""
    from sctnode.web.accounts import user_names

    with node_session(config) as (session, _):
        print("\n".join(user_names(session)) or "No accounts yet. Make one with `sctnode user add NAME`.")


def _new_password() -> str:
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    return sys.stdin.readline().rstrip("\r\n")
