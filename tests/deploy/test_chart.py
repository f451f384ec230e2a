"""What the chart and the files beside it hold. No cluster is needed."""

import hashlib
import json
import re
import tarfile

import pytest
import yaml

from deploy.chart import CHART, MANIFEST, documents, only, render, template, tool
from harness.lab import REPOSITORY, run


def pod_of(kind, objects):
    return only(kind, objects)["spec"]["template"]


def agent_of(objects):
    return pod_of("DaemonSet", objects)["spec"]["containers"][0]


def test_the_plain_manifest_is_the_charts(tmp_path):
    tool(REPOSITORY / "deploy/generate", tmp_path / "fresh.yaml")
    assert documents((tmp_path / "fresh.yaml").read_text()) == documents(MANIFEST.read_text()), "run deploy/generate"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"ignore": [{"kind": "LeakedMaping", "reason": "x"}]}, "LeakedMaping"),
        ({"ignore": [{"namepsace": "shop", "reason": "x"}]}, "namepsace"),
        ({"ignore": [{"kind": "LeakedMapping"}]}, "reason"),
        ({"ignore": [{"reason": "x"}]}, "kind"),
        ({"ignore": [{"ports": 70000, "reason": "x"}]}, "ports"),
        ({"ignore": [{"expires": "next week", "reason": "x"}]}, "expires"),
        ({"controller": {"replica": 2}}, "replica"),
        ({"controller": {"grace": 30}}, "grace"),
        ({"agent": {"appArmorProfile": {"type": "Localhost"}}}, "localhostProfile"),
        ({"networkPolicy": {"httpFrom": [{"namespaceSelector": {"team": "ops"}}]}}, "team"),
        ({"networkPolicy": {"httpFrom": [{"ipBlock": {"cidr": "10.0.0.1"}}]}}, "cidr"),
        ({"networkPolicy": {"httpFrom": [{"ipBlock": {"cidr": "10.0.0.0/8"}, "podSelector": {}}]}}, "httpFrom"),
        ({"networkPolicy": {"httpFrom": [{}]}}, "httpFrom"),
        ({"probe": {"enabled": True, "namespace": "portdrift"}}, "a namespace of its own"),
    ],
)
def test_a_bad_value_is_an_error_that_names_it(values, named):
    result = template(values)
    assert result.returncode != 0
    assert named in result.stderr


@pytest.mark.parametrize("version", ["1.24.0", "1.29.9", "v1.29.15-eks-036c24b"])
def test_the_chart_refuses_a_cluster_where_any_agent_could_write_any_report(version):
    result = template({}, version)
    assert result.returncode != 0
    assert "needs Kubernetes 1.30" in result.stderr and "could write the report of every other" in result.stderr


@pytest.mark.parametrize("version", ["1.30.0", "v1.30.0-eks-036c24b", "v1.34.3+k3s1"])
def test_every_cluster_that_it_accepts_gets_the_agents_admission_policy(version):
    assert only("ValidatingAdmissionPolicyBinding", render({}, version))["spec"]["policyName"] == "portdrift-agent"


@pytest.mark.parametrize("profile", [{}, {"type": "Localhost", "localhostProfile": "ours"}])
def test_the_apparmor_profile_reaches_the_agent(profile):
    objects = render({"agent": {"appArmorProfile": profile}})
    assert agent_of(objects)["securityContext"]["appArmorProfile"] == (profile or {"type": "Unconfined"})


def test_openshift_allows_what_the_agent_asks_and_picks_the_controllers_user():
    objects = render({"openshift": {"enabled": True}})
    asked, allowed = agent_of(objects)["securityContext"], only("SecurityContextConstraints", objects)
    assert allowed["allowedCapabilities"] == asked["capabilities"]["add"]
    assert asked["seLinuxOptions"] == {"type": "spc_t"}
    assert "runAsUser" not in pod_of("Deployment", objects)["spec"]["securityContext"]


def test_on_openshift_the_controller_may_read_the_schedulers_lease():
    rights = [each for each in render({"openshift": {"enabled": True}}) if each["metadata"]["name"].endswith("-leases")]
    assert [each["metadata"]["namespace"] for each in rights] == ["openshift-kube-scheduler"] * 2


def test_scheduler_names_reach_the_controller_and_the_commands():
    objects = render({"schedulerNames": ["packing", "example.com/batch"]})
    args = pod_of("Deployment", objects)["spec"]["containers"][0]["args"]
    assert {"--scheduler-name=packing", "--scheduler-name=example.com/batch"} < set(args)
    assert only("ConfigMap", objects)["data"]["scheduler-names"] == "packing example.com/batch"


def test_the_security_page_explains_each_capability():
    for capability in agent_of(render({}))["securityContext"]["capabilities"]["add"]:
        assert f"| `{capability}` |" in (REPOSITORY / "docs/security.md").read_text()


def test_the_configuration_page_has_every_value():
    page = (REPOSITORY / "docs/configuration.md").read_text()
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    shared = values["agent"].keys() & values["controller"].keys()
    for key, value in values.items():
        for name in [f"{key}.{inner}" for inner in value] if value and isinstance(value, dict) else [key]:
            inner = name.split(".")[-1]
            assert f"`{name}`" in page or (inner in shared and f"`{inner}`" in page), name


def test_the_http_port_is_closed_to_other_namespaces_and_an_empty_list_closes_it_to_all():
    def http_rules(values):
        rules = only("NetworkPolicy", render(values))["spec"]["ingress"]
        return [rule["from"] for rule in rules if rule["ports"][0]["port"] == 8080]

    assert http_rules({}) == [[{"podSelector": {}}]]
    assert http_rules({"networkPolicy": {"httpFrom": []}}) == []


@pytest.mark.parametrize("peers", [[], [{"namespaceSelector": {"matchLabels": {"team": "ops"}}}]])
def test_the_controller_is_told_whom_to_admit_without_a_network_policy_too(peers):
    objects = render({"networkPolicy": {"enabled": False, "httpFrom": peers}})
    variables = pod_of("Deployment", objects)["spec"]["containers"][0]["env"]
    assert [json.loads(each["value"]) for each in variables if each["name"] == "PORTDRIFT_HTTP_FROM"] == [peers]
    assert "NetworkPolicy" not in [each["kind"] for each in objects]


def test_the_usual_values_reach_both_pods():
    placement = {"priorityClassName": "high", "tolerations": [{"key": "edge", "operator": "Exists"}]}
    settings = placement | {"nodeSelector": {"pool": "a"}, "extraArgs": ["--x"], "podLabels": {"team": "net"}}
    image = {"repository": "registry.example/pd", "digest": "sha256:" + "0" * 64}
    values = {"agent": settings, "controller": settings, "image": image, "imagePullSecrets": [{"name": "pull"}]}
    objects = render(values, release="r" * 53)
    for pod in pod_of("DaemonSet", objects), pod_of("Deployment", objects):
        assert pod["spec"].items() >= (placement | {"imagePullSecrets": [{"name": "pull"}]}).items()
        assert pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "a"}
        assert pod["spec"]["containers"][0]["image"] == f"registry.example/pd@{image['digest']}"
        assert pod["spec"]["containers"][0]["args"][-1] == "--x"
        assert pod["metadata"]["labels"].items() >= {"team": "net", "app.kubernetes.io/name": "portdrift"}.items()
    assert max(len(each["metadata"]["name"]) for each in objects) <= 63


def test_the_alerts_pass_their_promtool_cases():
    assert "SUCCESS" in run("promtool", "test", "rules", REPOSITORY / "tests/deploy/alerts_test.yaml").stdout


def test_the_prometheus_rule_is_the_plain_rules_file():
    rule = only("PrometheusRule", render({"prometheusRule": {"enabled": True}}))
    assert rule["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())


def test_expected_gaps_do_not_alert():
    values = {"prometheusRule": {"enabled": True, "acceptedGaps": ["cilium"]}, "cri": {"enabled": False}}
    [group] = only("PrometheusRule", render(values))["spec"]["groups"]
    [rule] = [rule for rule in group["rules"] if rule.get("alert") == "PortdriftCoverageLost"]
    assert 'source!~"agent|cilium|runtime"' in rule["expr"]


def test_each_alert_waits_and_links_to_a_section_that_exists():
    [group] = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    kinds = re.search(r"\^\((Scheduler.*)\)\$", (CHART / "values.schema.json").read_text())[1].lower().split("|")
    for rule in (rule for rule in group["rules"] if "alert" in rule):
        assert rule["for"] and rule["annotations"]["summary"]
        page, anchor = rule["annotations"]["runbook_url"].split("#")
        sections = re.findall(r"^#+ (\w+)$", (REPOSITORY / page).read_text().lower(), re.MULTILINE)
        assert set(kinds if "$labels.kind" in anchor else [anchor]) <= set(sections)


def test_the_krew_manifest_matches_its_archives(tmp_path):
    for name in "linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64", "windows-amd64":
        (tmp_path / name).mkdir()
        (tmp_path / name / ("portdrift.exe" if "windows" in name else "portdrift")).write_text(name)
    run(REPOSITORY / "deploy/krew/package", "v1.2.3", "https://git.example/pd", tmp_path, tmp_path / "out")
    spec = yaml.safe_load((tmp_path / "out/portdrift-krew.yaml").read_text())["spec"]
    assert (spec["version"], len(spec["platforms"])) == ("v1.2.3", 5)
    for platform in spec["platforms"]:
        archive = tmp_path / "out" / platform["uri"].removeprefix("https://git.example/pd/releases/download/v1.2.3/")
        assert hashlib.sha256(archive.read_bytes()).hexdigest() == platform["sha256"]
        with tarfile.open(archive) as files:
            assert files.getnames() == [platform["bin"], "LICENSE"]
            name = "{os}-{arch}".format(**platform["selector"]["matchLabels"])
            assert files.extractfile(platform["bin"]).read().decode() == name
