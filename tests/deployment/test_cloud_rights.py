"""Who may reach the AWS and GCP clusters, and what their nodes may do. AWS is moto, and gcloud a stand-in."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config

# The environment that tests vLLM has none of these.
boto3 = pytest.importorskip("boto3")
mock_aws = pytest.importorskip("moto").mock_aws
AWSNodeProvider = pytest.importorskip("ray.autoscaler._private.aws.node_provider").AWSNodeProvider

CLUSTERS = Path(__file__).parents[2] / "clusters"
MY_ADDRESS = "203.0.113.7/32"
WIDE_RANGES = ["0.0.0.0/0", "0.0.0.0/1", "10.0.0.0/8", "::/0", "SSH_CIDR"]


def load(name):
    return yaml.safe_load((CLUSTERS / name).read_text())


def aws_statements(node_type):
    """All that a node of this type in aws.yaml is allowed."""
    properties = {name: resource["Properties"] for name, resource in load("aws-roles.yaml")["Resources"].items()}
    name = load("aws.yaml")["available_node_types"][node_type]["node_config"]["IamInstanceProfile"]["Name"]
    (profile,) = (values for values in properties.values() if values.get("InstanceProfileName") == name)
    role = properties[profile["Roles"][0]["Ref"]]
    policies = [properties[reference["Ref"]] for reference in role["ManagedPolicyArns"]] + role.get("Policies", [])
    return [statement for policy in policies for statement in policy["PolicyDocument"]["Statement"]]


def aws_actions(node_type, service):
    actions = {action for statement in aws_statements(node_type) for action in statement["Action"]}
    return {action for action in actions if action.startswith(f"{service}:")}


@pytest.fixture
def ec2(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray writes an SSH key there
    monkeypatch.setenv("AWS_DEFAULT_REGION", load("aws.yaml")["provider"]["region"])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("ray.autoscaler._private.aws.node_provider.TAG_BATCH_DELAY", 0)
    with mock_aws():
        yield boto3.client("ec2")


def test_rays_launcher_opens_nothing_on_aws_and_its_autoscaler_calls_just_what_the_head_may(ec2):
    parameters = {"Bucket": "runs", "Vpc": ec2.describe_vpcs()["Vpcs"][0]["VpcId"], "SshCidr": MY_ADDRESS}
    stack = boto3.resource("cloudformation").create_stack(
        StackName="reasonray",
        TemplateBody=(CLUSTERS / "aws-roles.yaml").read_text(),
        Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    text = (CLUSTERS / "aws.yaml").read_text().replace("SECURITY_GROUP_ID", stack.outputs[0]["OutputValue"])
    config = yaml.safe_load(text.replace("AMI_ID", ec2.describe_images()["Images"][0]["ImageId"]))
    config = AWSNodeProvider.bootstrap_config(prepare_config(config))
    rules = [rule for group in ec2.describe_security_groups()["SecurityGroups"] for rule in group["IpPermissions"]]
    assert [(rule["FromPort"], r["CidrIp"]) for rule in rules for r in rule["IpRanges"]] == [(22, MY_ADDRESS)]

    called = set()
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for resource in (provider.ec2, provider.ec2_fail_fast):
        resource.meta.client.meta.events.register("before-call", lambda model, **_: called.add(f"ec2:{model.name}"))
    provider.create_node(config["available_node_types"]["gpu"]["node_config"], {"ray-node-type": "worker"}, 1)
    (node,) = provider.non_terminated_nodes({})
    provider.set_node_tags(node, {"ray-node-status": "up-to-date"})
    tags = provider.node_tags(node)
    provider.terminate_nodes([node])
    assert called == aws_actions("head", "ec2")

    (terminating,) = (s for s in aws_statements("head") if "ec2:TerminateInstances" in s["Action"])
    assert terminating["Condition"] == {"StringEquals": {"aws:ResourceTag/ray-cluster-name": tags["ray-cluster-name"]}}


@pytest.mark.parametrize("node_type", ["head", "gpu", "cpu"])
def test_aws_nodes_reach_the_bucket_and_only_the_head_has_machines_or_roles(node_type):
    assert {"s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject"} <= aws_actions(node_type, "s3")
    assert bool(aws_actions(node_type, "ec2") | aws_actions(node_type, "iam")) == (node_type == "head")
    for statement in aws_statements(node_type):
        assert "*" not in "".join(statement["Action"])
        if statement["Resource"] == "*":
            assert statement["Action"] in (["ecr:GetAuthorizationToken"], ["ec2:DescribeInstances"])
        if "iam:PassRole" in statement["Action"]:
            assert statement["Resource"] == {"Fn::GetAtt": ["WorkerRole", "Arn"]}


@pytest.fixture
def gcp_setup(tmp_path):
    """Runs the script, and returns its exit status and its calls of gcloud."""
    for name, body in {"gcloud": 'echo "$*"', "sleep": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(ssh_range):
        command = [CLUSTERS / "gcp-setup.sh", "PROJECT_ID", "runs", ssh_range]
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        return ended.returncode, ended.stdout

    return run


@pytest.mark.parametrize("ssh_range", WIDE_RANGES)
def test_neither_cloud_takes_a_wide_range_for_ssh(ssh_range, gcp_setup):
    pattern = load("aws-roles.yaml")["Parameters"]["SshCidr"]["AllowedPattern"]
    assert re.fullmatch(pattern, MY_ADDRESS) and not re.fullmatch(pattern, ssh_range)
    assert gcp_setup(ssh_range) == (2, "")


def test_gcp_nodes_have_the_network_and_the_accounts_that_the_setup_makes(gcp_setup):
    status, calls = gcp_setup(MY_ADDRESS)
    config = load("gcp.yaml")
    provider = config["provider"]
    assert status == 0 and "ssh_private_key" in config["auth"]
    subnet, region, nodes = re.search(r"subnets create (\S+) .*--region (\S+) --range (\S+)", calls).groups()
    assert re.findall(r"--allow (\S+) --source-ranges (\S+)", calls) == [("all", nodes), ("tcp:22", MY_ADDRESS)]
    assert region == provider["region"]
    assert f"/zones/{provider['availability_zone']}/instances/ray-{config['cluster_name']}-')" in calls

    for name, node_type in config["available_node_types"].items():
        node = node_type["node_config"]
        assert node["networkInterfaces"][0]["subnetwork"] == f"regions/{region}/subnetworks/{subnet}"
        assert {"key": "block-project-ssh-keys", "value": "true"} in node["metadata"]["items"]
        (account,) = node["serviceAccounts"]
        assert account["scopes"] == ["https://www.googleapis.com/auth/cloud-platform"]
        granted = re.findall(rf"(?m)^(\w+) .*serviceAccount:{account['email']} --role \S*roles/(\S+)", calls)
        expected = {("storage", "storage.objectUser"), ("artifacts", "artifactregistry.reader")}
        if name == config["head_node_type"]:
            expected |= {
                ("projects", "reasonrayAutoscaler"),
                ("compute", "compute.networkUser"),
                ("iam", "iam.serviceAccountUser"),
            }
        assert set(granted) == expected
