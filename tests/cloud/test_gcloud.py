"""Requests for private nodes, accounts and GPU pools, beside those that real gcloud sends for the same."""

import subprocess

from case import CLUSTER, NETWORK, Case, kubectl
from resources import Refusal
from test_guide import flat

OF_CLUSTER = "--cluster=c --location=us-central1"


class WithGcloud(Case):
    def sent_by_gcloud(self, command):
        """Its first change, which is refused, so that the next command finds the same."""
        sent = []

        def record(request):
            if request["method"] != "GET":
                sent.append(request)
                raise Refusal(400, "It has been recorded")

        self.server.before = record
        arguments = ["gcloud", *command.split()]
        done = subprocess.run(arguments, env=self.google_variables(), capture_output=True, text=True, timeout=120)
        self.assertTrue(sent, done.stderr)
        return sent[0]

    def agree(self, command, ending, *prefixes):
        """Each of mxb's fields that starts with one of the prefixes has the same value in gcloud's request."""
        (own,) = [change for change in self.server.changes if change["path"].endswith(ending)]
        ours, theirs = flat(own["body"]), flat(self.sent_by_gcloud(command)["body"])
        for prefix in prefixes:
            fields = {name: value for name, value in ours.items() if name.startswith(prefix)}
            with self.subTest(prefix):
                self.assertTrue(fields)
                self.assertEqual(fields, {name: theirs.get(name) for name in fields}, theirs)


class BesideGcloud(WithGcloud):
    def test_they_agree(self):
        self.addCleanup(kubectl, "delete", "resourceclaimtemplate", "default-rdma", "--ignore-not-found")
        self.reserve("r")
        settings = 'network = "net"\nprivate = true\nnode-service-account = true\nlabels.team = "ml"\n'
        self.write(f'{NETWORK}{CLUSTER}{settings}accelerator = "b200-8"\nslices = 2\ncapacity.reservation = "r"')
        self.converge()
        account = self.cloud.find("iam", ".gserviceaccount.com")["email"]
        self.agree(f"iam service-accounts create {account.split('@')[0]}", "/serviceAccounts", "accountId")
        self.cloud.find("compute", "/net-nat")["nats"] = []
        self.agree(
            "compute routers nats create net-nat --router=net-nat --region=us-central1 --auto-allocate-nat-external-ips"
            " --nat-all-subnet-ip-ranges --enable-dynamic-port-allocation --no-enable-endpoint-independent-mapping",
            "/routers",
            "nats.",
        )
        self.agree(
            "container clusters create other --location=us-central1 --enable-private-nodes --enable-ip-alias"
            f" --enable-dns-access --service-account={account} --labels=team=ml --scopes=cloud-platform",
            "/clusters",
            "cluster.networkConfig.defaultEnablePrivateNodes",
            "cluster.resourceLabels.team",
            "cluster.nodePools.0.config.serviceAccount",
        )
        self.agree(
            f"container node-pools create other {OF_CLUSTER} --machine-type=a4-highgpu-8g --num-nodes=2"
            " --accelerator=type=nvidia-b200,count=8,gpu-driver-version=latest --accelerator-network-profile=auto"
            " --gpudirect-strategy=RDMA --node-labels=cloud.google.com/gke-networking-dra-driver=true"
            " --placement-type=COMPACT --disk-type=hyperdisk-balanced --reservation-affinity=specific --reservation=r"
            f" --enable-private-nodes --enable-gvnic --service-account={account}",
            "/nodePools",
            *[f"nodePool.{name}" for name in ("networkConfig", "placementPolicy", "initialNodeCount")],
            *[f"nodePool.config.{name}" for name in ("accelerators", "gpuDirect", "labels", "reservation", "disk")],
            "nodePool.config.serviceAccount",
        )
