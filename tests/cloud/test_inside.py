"""What mxb puts into a cluster's Kubernetes: under kills, in another namespace, and as XPK finds it."""

import json
import os
import subprocess

from case import BUCKET, CLUSTER, Case, kubectl, kubernetes
from relay import Relay
from server import HAS_REAL_CONTROLLERS

TPUS = f'{CLUSTER}accelerator = "v6e-8"\n'
STACK = ("cluster.c", "storage.*")


class Inside(Case):
    # It is the first by name, and so meets an empty Kubernetes.
    def test_a_kill_after_each_change_is_followed_by_convergence(self):
        changed, running = set(), []

        def kill_at_a_new_object(path):
            if path not in changed:
                changed.add(path)
                running[-1].kill()

        relay = Relay(self.cloud.kubernetes["endpoint"], kill_at_a_new_object)
        self.addCleanup(relay.server_close)
        self.addCleanup(relay.shutdown)
        self.cloud.kubernetes["endpoint"] = f"127.0.0.1:{relay.server_port}"
        self.write(TPUS + BUCKET)
        while not running or running[-1].returncode == -9:
            self.forget()
            with self.server.lock:
                running.append(self.start("apply", "--yes", *STACK))
            said = running[-1].communicate(timeout=120)
            self.assertLess(len(running), 160 if HAS_REAL_CONTROLLERS else 80)
        self.assertEqual(running[-1].returncode, 0, said)
        kinds = {path.split("/")[-2] for path in changed}
        self.assertLessEqual({"customresourcedefinitions", "deployments", "localqueues", "persistentvolumes"}, kinds)
        self.assertGreater(len(running), len(kinds))
        self.mxb("plan", "--exit-code", *STACK)

    def test_a_new_namespace_gets_its_queue_claim_and_grant(self):
        self.write(TPUS + BUCKET)
        self.converge(*STACK)
        self.addCleanup(kubectl, "delete", "namespace", "team", "--wait=false", "--ignore-not-found")
        self.write(f'{TPUS}namespace = "team"{BUCKET}')
        self.converge(*STACK)
        self.assertEqual(kubernetes("-n", "team", "pvc", "bucket-pvc")["spec"]["volumeName"], "team-bucket-pvc")
        self.assertIn("/subject/ns/team/sa/xpk-sa", json.dumps(self.cloud.policies["b/bucket/iam"]))
        self.mxb("plan", "run.r", says=["in the queue multislice-queue"])

    def test_xpk_submits_to_it_and_lists_the_workload(self):
        self.write(TPUS)
        self.converge()
        # gcloud's kubeconfig calls this plugin, which conda-forge's gcloud lacks.
        answer = {"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential"}
        plugin = self.folder / "gke-gcloud-auth-plugin"
        plugin.write_text(f"#!/bin/sh\necho '{json.dumps(answer | {'status': {'token': self.server.token}})}'\n")
        plugin.chmod(0o755)
        login = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}
        (self.folder / "login").write_text(json.dumps(login | {"token_uri": f"{self.server.address}/oauth2/token"}))
        self.variables |= {"GOOGLE_APPLICATION_CREDENTIALS": "login", "GOOGLE_CLOUD_PROJECT": "my-project"}

        def xpk(verb, *arguments):
            place = ["--cluster=c", "--project=my-project", "--project-number=1", "--zone=us-central1-c"]
            command = [f"{os.environ['XPK']}/bin/xpk", "workload", verb, *place, "--skip-validation", *arguments]
            done = subprocess.run(
                command, env=self.google_variables(), cwd=self.folder, capture_output=True, text=True, timeout=300
            )
            self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
            return done.stdout

        # XPK leaves the name of its failure rule to JobSet's webhook, which the stand-in lacks.
        rule = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/failurePolicy/properties/rules/items"
        default = [{"op": "add", "path": f"{rule}/properties/name/default", "value": "rule"}]
        if not HAS_REAL_CONTROLLERS:
            kubectl("patch", "crd", "jobsets.jobset.x-k8s.io", "--type=json", "-p", json.dumps(default))
        self.addCleanup(kubectl, "delete", "jobset", "theirs", "--ignore-not-found")
        image = "--docker-image=127.0.0.1:5000/debian:base"
        said = xpk("create", "--workload=theirs", "--tpu-type=v6e-8", "--priority=high", image, "--command=true")
        self.assertNotIn("Unable to find", said)
        kubectl("wait", "--for=condition=Completed", "jobset/theirs", "--timeout=120s")
        self.assertRegex(xpk("list"), r"theirs .* high")
