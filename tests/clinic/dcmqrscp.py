"""DCMTK's archive, which knows hardly more than the keys that the standard requires."""

import subprocess
from contextlib import contextmanager

from clinic.peers import LOOPBACK, listens, wait_for
from clinic.site import dcmtk, environment
from sctnode.demo.examples import save


@contextmanager
def dcmqrscp(folder, port, node):
    """Its AE title is DCMTK. Yields the function that puts data sets into it."""
    folder.mkdir()
    (folder / "dcmqrscp.cfg").write_text(
        "MaxPDUSize = 16384\nMaxAssociations = 16\n"
        f"HostTable BEGIN\nnode = ({node.ae_title}, {node.host}, {node.port})\nHostTable END\n"
        f"VendorTable BEGIN\nVendorTable END\nAETable BEGIN\nDCMTK {folder} RW (10, 100mb) ANY\nAETable END\n"
    )

    def hold(*datasets):
        files = save(datasets, folder / datasets[0].SOPInstanceUID)
        store = [dcmtk("storescu"), "-R", "-aec", "DCMTK", LOOPBACK, str(port), *files]
        subprocess.run(store, env=environment(), check=True)

    command = [dcmtk("dcmqrscp"), "-q", "-c", folder / "dcmqrscp.cfg", str(port)]
    with subprocess.Popen(command, env=environment()) as server:
        try:
            wait_for(lambda: server.poll() is not None or listens(port), "dcmqrscp")
            yield hold
        finally:
            server.kill()
