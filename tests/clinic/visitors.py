"""A bench with a web server, and people who visit it."""

import base64
import io
import uuid
from contextlib import contextmanager

import numpy as np
from PIL import Image

from clinic import inline
from clinic.bench import Bench, config_for
from clinic.peers import free_port
from sctnode.accounts import logins, users
from sctnode.clock import utc_now
from sctnode.db.account_roles import AccountRole
from sctnode.db.database import open_database
from sctnode.web.app import create_app
from sctnode.web.server import serving

PASSWORD = "correct horse"


class WebBench(Bench):
    def url(self, path=""):
        return self.config.web.url + path

    def cookie(self, name="maria"):
        with self.database.writing() as session:
            secret = logins.issue_api_token(session, name, logins.LOGIN_LIFETIME, utc_now(), "setup")
        return {"name": "sctnode_login", "value": secret}

    def log_in(self, page):
        page.context.add_cookies([self.cookie() | {"url": self.url()}])

    def new_patient(self, **attributes):
        """Push a first fraction, and return its job's path."""
        inline.catch_up(self)
        self.planning, _ = self.push_fraction(**{"PatientID": uuid.uuid4().hex[:8].upper()} | attributes)
        return f"jobs/{self.job.id}"

    def held(self, review=None, **result):
        path = self.new_patient()
        if review:
            review.save(self.config.data_dir / path)
        self.convert(**{"review": review and path, "hold_reasons": ("Look.",)} | result)
        return path


@contextmanager
def web_bench(data_dir, database_url=None):
    config = config_for(data_dir, database_url=database_url, web={"port": free_port()}, limits={"old_cbcts": 1000})
    with open_database(config) as database, serving(create_app(database, config, list), config.web):
        with database.writing() as session:
            maria = users.Person("maria", AccountRole.ADMIN)
            users.add_account(session, maria, users.hashed(PASSWORD), utc_now(), "setup")
        yield WebBench(database, config)


def log_in(page, name="maria", password=PASSWORD):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def pixels_on(canvas):
    png = base64.b64decode(canvas.evaluate("canvas => canvas.toDataURL()").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
