"""The static binary on an operator's machine, against a real API server."""

import base64
import json

import pytest
import yaml

from harness.lab import run
from harness.portdrift import binary, cli


def kubeconfig(lab, folder, cluster=None, user=None):
    config = yaml.safe_load(lab.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster or {}
    config["users"][0]["user"] = user or config["users"][0]["user"]
    (folder / "config").write_text(json.dumps(config))
    return folder / "config"


def test_it_loads_no_name_service_module_of_the_host(lab, tmp_path):
    crash = "__attribute__((constructor)) static void crash(void) { __builtin_trap(); }"
    run("cc", "-shared", "-nostdlib", "-xc", "-", "-o", tmp_path / "libnss_foreign.so.2", stdin=crash)
    (tmp_path / "nsswitch.conf").write_text("hosts: foreign files\npasswd: foreign files\n")
    (tmp_path / "hosts").write_text(f"{lab.hub.address} kubernetes.default.svc\n")
    config = kubeconfig(lab, tmp_path, cluster={"server": "https://kubernetes.default.svc:6443"})
    script = 'for file in nsswitch.conf hosts; do mount --bind "$0/$file" "/etc/$file"; done; exec "$@"'
    # With no HOME, the home folder is looked up too.
    command = ("env", "-u", "HOME", f"LD_LIBRARY_PATH={tmp_path}", binary(), "snapshot", "--kubeconfig", config)

    result = lab.hub.run("unshare", "--mount", "sh", "-ec", script, tmp_path, *command)

    assert json.loads(result.stdout)["kind"] == "Snapshot"


@pytest.mark.parametrize("embedded", [False, True])
def test_a_version_1_client_certificate_logs_in(lab, tmp_path, embedded):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    subject = ("-subj", "/O=system:masters/CN=admin")
    request = run("openssl", "req", "-new", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key).stdout
    # From OpenSSL 3.2 the default is version 3, and only `req` has an option for version 1.
    has_option = "-x509v1" in run("sh", "-c", "openssl req -help 2>&1").stdout
    signer = ("req", "-x509v1", "-in", "/dev/stdin") if has_option else ("x509", "-req")
    authority = ("-CA", lab.state / "ca.crt", "-CAkey", lab.state / "ca.key", "-set_serial", "1")
    run("openssl", *signer, *authority, "-out", certificate, stdin=request, env={"OPENSSL_CONF": "/dev/null"})
    assert "Version: 1 " in run("openssl", "x509", "-text", "-in", certificate).stdout
    user = {"client-certificate": str(certificate), "client-key": str(key)}
    if embedded:
        files = {"client-certificate-data": certificate, "client-key-data": key}
        user = {name: base64.b64encode(file.read_bytes()).decode() for name, file in files.items()}

    config = kubeconfig(lab, tmp_path, user=user)
    result = cli(lab.hub, "snapshot", "--kubeconfig", config)
    assert result.returncode == 0, result.stderr
    assert 'User "ana" cannot list' in cli(lab.hub, "snapshot", "--kubeconfig", config, "--as", "ana").stderr
    misnamed = kubeconfig(lab, tmp_path, user=user, cluster={"tls-server-name": "other.example"})
    assert "invalid peer certificate" in cli(lab.hub, "snapshot", "--kubeconfig", misnamed).stderr
