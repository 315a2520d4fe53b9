"""A clinic's certificate authority, made with OpenSSL."""

import subprocess


class Authority:
    def __init__(self, folder, key_kind=("ec", "-pkeyopt", "ec_paramgen_curve:P-256")):
        self.folder, self._key_kind = folder, key_kind
        self.certificate, self.key = self._request("authority")

    def issue(self, name, *alternative_names):
        """The files of a certificate and its key."""
        extensions = ["-addext", "basicConstraints=CA:false"]
        if alternative_names:
            extensions += ["-addext", f"subjectAltName={','.join(alternative_names)}"]
        return self._request(name, "-CA", self.certificate, "-CAkey", self.key, *extensions)

    def table(self, name, *alternative_names):
        """The keys of [dicom.tls]."""
        certificate, key = self.issue(name, *alternative_names)
        return {"certificate": certificate, "key": key, "trust": self.certificate}

    def _request(self, name, *options):
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        new_key = ["-newkey", *self._key_kind, "-nodes", "-keyout", key]
        command = ["openssl", "req", "-x509", *new_key, "-subj", f"/CN={name}", "-out", certificate, *options]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key
