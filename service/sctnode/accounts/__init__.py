"""Users, their logins, and the audit trail."""
