"""Something outside Kubernetes has a pod's port. The remedy, run as printed, gives it to the pod for good."""

from contextlib import contextmanager

import pytest

from guest.containers import container, engine
from harness.manifests import IMAGE, host_network_pod, pod
from harness.portdrift import apply_remedy, run_remedy
from harness.wait import until


@pytest.fixture
def repairs(shop, guest, port, portdrift):
    """Starts a hostNetwork pod on the port that `holder` answers on, and has the remedy free it."""

    def check(holder):
        until(lambda: guest.who_answers(port) == holder, f"{holder} to answer")
        shop.start(host_network_pod("ingress", "vm", port))
        assert guest.who_answers(port) == holder
        finding = portdrift.finds("PortSquatted", port=port)

        apply_remedy(guest, finding)

        until(lambda: guest.who_answers(port) == "ingress", "the pod to get its port")
        portdrift.clears(finding)
        assert portdrift.alarms(port=port) == []
        return finding

    return check


@contextmanager
def user(guest):
    """Gives the words that run a command under the own systemd of a user who is not root."""
    with guest.undoing("systemctl stop user@1500"):
        guest.shell("echo 'u dev 1500 - /tmp' | systemd-sysusers -; systemctl start user@1500")
        yield ("runuser", "-u", "dev", "--", "env", "XDG_RUNTIME_DIR=/run/user/1500", "systemd-run", "--user")


def test_a_unit_that_restarts_its_process(guest, port, repairs):
    text = f"[Service]\nExecStart={guest.answer} -r billing tcp/0.0.0.0/{port}\nRestart=always\n"
    with guest.unit("billing.service", text):
        assert "billing.service" in repairs("billing")["summary"]
        assert guest.run("systemctl", "is-active", "billing", check=False).stdout == "inactive\n"


def test_a_unit_that_a_socket_starts(guest, port, repairs):
    proxy = f"[Service]\nExecStart=/run/relay 127.0.0.1:{port + 1000}\n"
    guest.run("ln", "-sf", "/usr/lib/systemd/systemd-socket-proxyd", "/run/relay")
    guest.write("/run/systemd/system/relay.service", proxy)
    socket = guest.unit("relay.socket", f"[Socket]\nListenStream=0.0.0.0:{port}\n")
    with guest.undoing("systemctl stop relay"), guest.serve("billing", port + 1000), socket:
        repairs("billing")


def test_a_users_own_unit(guest, port, repairs):
    with user(guest) as start:
        guest.run(*start, "--unit=notes", "-pRestart=always", guest.answer, "-r", "notes", f"tcp/0.0.0.0/{port}")
        repairs("notes")


def test_kubectl_proxy_in_a_login_session(lab, shop, guest, port, portdrift):
    with guest.spawn("kubectl", f"--kubeconfig={lab.state}/proxy.conf", "proxy", f"--port={port}") as proxy:
        until(lambda: "Starting to serve" in proxy.log.read_text(), "kubectl to listen")
        shop.start(host_network_pod("ingress", "vm", port))
        assert guest.who_answers(port) is None
        finding = portdrift.finds("PortSquatted", port=port)

        apply_remedy(guest, finding)

        until(lambda: guest.who_answers(port) == "ingress", "the pod to get its port")
        portdrift.clears(finding)


@pytest.mark.parametrize("name", ["docker", "podman"])
def test_a_container_publishes_the_port(guest, port, repairs, name):
    with engine(guest, name), container(guest, name, "registry", f"--publish={port}:80"):
        repairs("registry")


@pytest.mark.parametrize("name", ["docker", "podman"])
def test_a_container_on_the_hosts_network(guest, port, repairs, name):
    with engine(guest, name), container(guest, name, "registry", "--network=host", port=port):
        repairs("registry")


def test_a_container_that_a_podman_unit_runs(guest, port, repairs):
    path = "/etc/containers/systemd/registry.container"
    server = f"Image={IMAGE}\nExec=answer registry tcp/0.0.0.0/{port}\nNetwork=host"
    text = f"[Container]\n{server}\n[Service]\nRestart=always\n"
    with engine(guest, "podman"), guest.undoing(f"rm {path}"):
        guest.write(path, text)
        guest.run("systemctl", "daemon-reload")
        with guest.unit("registry.service"):
            assert "systemctl stop registry.service" in repairs("registry")["remedy"]


def test_dockers_rule_takes_the_traffic_after_its_proxy_was_killed(shop, guest, port, portdrift):
    with engine(guest, "docker"), container(guest, "docker", "registry", f"--publish={port}:80"):
        shop.start(host_network_pod("ingress", "vm", port))
        guest.shell("kill $(pidof docker-proxy)")
        until(lambda: guest.who_answers_inside("127.0.0.1", port) == "ingress", "the pod to bind its port")
        assert guest.who_answers(port) == "registry"
        finding = portdrift.finds("PortClaimedTwice", port=port)

        # With its proxy gone, nothing shows that a container is still the same, so the remedy only lists it.
        assert "registry" in run_remedy(guest, finding["remedy"])
        guest.run("docker", "stop", "registry")

        assert guest.who_answers(port) == "ingress"
        portdrift.clears(finding)


@pytest.mark.parametrize(
    ("kind", "manifest"),
    [("PortSquatted", host_network_pod("dns", "vm", 53)), ("ListenerShadowed", pod("dns", "vm", 53))],
    ids=["host-network", "host-port"],
)
def test_systemd_resolved_and_a_dns_server_both_want_port_53(shop, guest, portdrift, kind, manifest):
    stub = "rm /etc/resolv.conf; echo nameserver 127.0.0.53 >/etc/resolv.conf"
    with guest.undoing("rm -r /etc/systemd/resolved.conf.d; systemctl restart systemd-resolved"):
        guest.shell(stub)
        shop.start(manifest)
        if kind == "PortSquatted":
            assert guest.who_answers(53) is None
        else:
            assert guest.who_answers_inside("127.0.0.53", 53) == "dns", "the node's own queries go to the pod"
        finding = portdrift.finds(kind, port=53)

        apply_remedy(guest, finding)

        until(lambda: guest.who_answers(53) == "dns", "the pod to have the port")
        portdrift.clears(finding)
        assert "127.0.0.53" not in guest.shell("cat /etc/resolv.conf")
        assert "127.0.0.1" in guest.shell("resolvectl query localhost")
        shop.delete_pod("dns")
