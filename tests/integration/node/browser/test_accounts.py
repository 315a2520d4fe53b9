"""An admin's work on accounts."""

import pytest
from playwright.sync_api import expect

from clinic.visitors import PASSWORD
from sctnode.accounts import logins
from sctnode.clock import utc_now
from sctnode.db.account_tables import LoginAttempt


def test_a_refused_form_keeps_what_was_typed_and_each_change_is_confirmed(bench, page):
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(bench.url("accounts"))
    name, password, role = (page.get_by_label(label, exact=True) for label in ("Name", "Password", "Role"))
    name.fill("Maria")
    password.fill(PASSWORD)
    role.select_option("physicist")
    page.get_by_role("button", name="Add").click()
    expect(page.get_by_role("alert")).to_have_text("That was not done. Maria already has an account.")
    assert [field.input_value() for field in (name, password, role)] == ["Maria", PASSWORD, "physicist"]
    name.fill("Åsa")
    page.get_by_role("button", name="Add").dblclick(delay=20)
    done = page.get_by_role("status")
    expect(done).to_have_text("Åsa has an account now, with the role physicist.")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_label("Role of Åsa").select_option("viewer")
    page.get_by_role("button", name="Save").click()
    expect(done).to_have_text("Åsa has the role viewer now.")

    with bench.database.writing() as session:
        for _ in range(logins.ATTEMPTS_AT_A_NAME_FROM_AN_ADDRESS):
            session.add(LoginAttempt(at=utc_now(), name_hash=LoginAttempt.hash_of("Åsa"), address="desk"))
    with pytest.raises(logins.TooManyAttempts):
        logins.log_in(bench.database, "åSA", PASSWORD, "desk", utc_now())
    page.get_by_label("New password of Åsa").fill("battery staple")
    page.get_by_role("button", name="Set").click()
    expect(done).to_contain_text("Åsa has a new password")
    assert logins.log_in(bench.database, "åSA", "battery staple", "desk", utc_now())

    page.get_by_role("button", name="Remove").click()
    expect(done).to_have_text("The account of Åsa is removed.")
    page.reload()
    expect(done).to_have_count(0)


def test_an_admin_cannot_remove_their_own_account_under_another_spelling(bench, page):
    token = {"Authorization": f"Bearer {bench.cookie()['value']}"}
    assert "Another admin" in page.request.delete(bench.url("api/accounts/MARIA"), headers=token).json()["detail"]
