"""A stand-in for the controllers of JobSet and Kueue, in the namespace `default`. Usage: controllers.py SERVER CA

It makes a JobSet's Jobs and Service, and keeps its restarts, conditions and TTL. It admits by the one queue's TPU
quota, and preempts by priority. It has no webhook, and no exclusive placement.
"""

import copy
import http.client
import json
import re
import ssl
import sys
import time
import traceback
from datetime import UTC, datetime

JOBSETS = "/apis/jobset.x-k8s.io/v1alpha2/namespaces/default/jobsets"
WORKLOADS = "/apis/kueue.x-k8s.io/v1beta2/namespaces/default/workloads"
QUEUE = "/apis/kueue.x-k8s.io/v1beta2/clusterqueues/cluster-queue"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
KEY, TPU = "jobset.sigs.k8s.io/", "google.com/tpu"
connection = http.client.HTTPSConnection(
    sys.argv[1].removeprefix("https://"), context=ssl.create_default_context(cafile=sys.argv[2])
)


def call(method, path, body=None):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    connection.request(
        method, path, body and json.dumps(body), {"Authorization": "Bearer admin-token", "Content-Type": kind}
    )
    response = connection.getresponse()
    answer = json.load(response)
    assert response.status < 300 or response.status in (404, 409), answer
    return answer


def condition(kind, status, reason, message=""):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"type": kind, "status": str(status), "reason": reason, "message": message, "lastTransitionTime": now}


def holding(thing, kind):
    conditions = thing.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind and each["status"] == "True"), None)


def name_of(thing):
    return thing["metadata"]["name"]


def owned(jobset, name, labels):
    owner = {key: jobset[key] for key in ("apiVersion", "kind")} | {
        "name": name_of(jobset),
        "uid": jobset["metadata"]["uid"],
    }
    return {"name": name, "labels": labels, "ownerReferences": [owner]}


def template_of(jobset):
    return jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]


def chips(jobset):
    total = 0
    for replicated in jobset["spec"]["replicatedJobs"]:
        job = replicated["template"]["spec"]
        limits = job["template"]["spec"]["containers"][0].get("resources", {}).get("limits", {})
        total += int(limits.get(TPU, 0)) * replicated["replicas"] * job["parallelism"]
    return total


def admit(jobsets):
    """Sets `suspend` on each queued JobSet, the conditions of its Workload, and how much of the quota is taken."""
    queue = call("GET", QUEUE)
    (flavor,) = queue["spec"]["resourceGroups"][0]["flavors"]
    free = quota = int(flavor["resources"][0]["nominalQuota"])
    classes = {
        name_of(each): each["value"] for each in call("GET", "/apis/scheduling.k8s.io/v1/priorityclasses")["items"]
    }

    def rank(jobset):
        priority = classes.get(template_of(jobset)["spec"].get("priorityClassName"), 0)
        return -priority, jobset["spec"].get("suspend", True), jobset["metadata"]["creationTimestamp"]

    for jobset in sorted(
        (each for each in jobsets if "kueue.x-k8s.io/queue-name" in each["metadata"]["labels"]), key=rank
    ):
        name, lacking, was = f"jobset-{name_of(jobset)}", chips(jobset) - free, jobset["spec"].get("suspend")
        free -= chips(jobset) if lacking <= 0 else 0
        if was == (lacking > 0):
            continue
        metadata = owned(jobset, name, {"kueue.x-k8s.io/job-uid": jobset["metadata"]["uid"]})
        pods = [{"name": "slice-job", "count": 1, "template": template_of(jobset)}]
        call(
            "POST",
            WORKLOADS,
            {
                "apiVersion": "kueue.x-k8s.io/v1beta2",
                "kind": "Workload",
                "metadata": metadata,
                "spec": {"podSets": pods},
            },
        )
        conditions = [condition("QuotaReserved", True, "QuotaReserved"), condition("Admitted", True, "Admitted")]
        if lacking > 0:
            conditions = [
                condition(
                    "QuotaReserved", False, "Pending", f"insufficient unused quota for {TPU}, {lacking} more needed"
                )
            ]
            conditions += [condition("Evicted", True, "Preempted", "Preempted to accommodate a workload")] * (
                was is False
            )
        call("PATCH", f"{WORKLOADS}/{name}/status", {"status": {"conditions": conditions}})
        jobset["spec"]["suspend"] = lacking > 0
        call("PATCH", f"{JOBSETS}/{name_of(jobset)}", {"spec": {"suspend": lacking > 0}})
    reserved = [{"name": flavor["name"], "resources": [{"name": TPU, "total": str(quota - free)}]}]
    if reserved != queue.get("status", {}).get("flavorsReservation"):
        call("PATCH", f"{QUEUE}/status", {"status": {"flavorsReservation": reserved}})


def start(jobset, replicated, restarts):
    name = name_of(jobset)
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {KEY + "jobset-name": name}}
    call("POST", "/api/v1/namespaces/default/services", {"metadata": owned(jobset, name, {}), "spec": service})
    for index in range(replicated["replicas"]):
        marks = {
            "jobset-name": name,
            "replicatedjob-name": replicated["name"],
            "job-index": index,
            "replicatedjob-replicas": replicated["replicas"],
            "restart-attempt": restarts,
        }
        if coordinator := jobset["spec"].get("coordinator"):
            marks["coordinator"] = f"{name}-{coordinator['replicatedJob']}-0-0.{name}"
        marks = {KEY + key: str(value) for key, value in marks.items()}
        spec = copy.deepcopy(replicated["template"]["spec"])
        spec["template"]["spec"]["subdomain"] = name
        for part in ("labels", "annotations"):
            spec["template"]["metadata"].setdefault(part, {}).update(marks)
        call("POST", JOBS, {"metadata": owned(jobset, f"{name}-{replicated['name']}-{index}", marks), "spec": spec})


def delete(jobs):
    for job in jobs:
        call("DELETE", f"{JOBS}/{name_of(job)}?propagationPolicy=Foreground")


def action_for(policy, failures):
    """That of the first rule that fits any failed Job."""
    for rule in policy.get("rules", []):
        patterns = rule.get("onJobFailureMessagePatterns", [""])
        for failure in failures:
            has_message = any(re.search(pattern, failure["message"]) for pattern in patterns)
            if failure["reason"] in rule["onJobFailureReasons"] and has_message:
                return rule["action"]
    return "RestartJobSet"


def of_kind(jobs, name):
    return [job for job in jobs if job["metadata"]["labels"][KEY + "replicatedjob-name"] == name]


def counts_of(replicated, jobs):
    own = of_kind(jobs, replicated["name"])
    ready = sum(job["status"].get("ready", 0) == job["spec"]["parallelism"] for job in own)
    succeeded = sum(bool(holding(job, "Complete")) for job in own)
    counts = {"ready": ready, "active": len(own) - succeeded, "succeeded": succeeded}
    return {"name": replicated["name"], "failed": 0, "suspended": 0} | counts


def next_to_start(kinds, jobs):
    """Each kind starts when those before it are ready."""
    for replicated in kinds:
        counts = counts_of(replicated, jobs)
        if counts["active"] + counts["succeeded"] < replicated["replicas"]:
            return replicated
        if counts["ready"] + counts["succeeded"] < replicated["replicas"]:
            return None
    return None


def reconcile(jobset, jobs):
    kinds, policy = jobset["spec"]["replicatedJobs"], jobset["spec"]["failurePolicy"]
    targets = jobset["spec"].get("successPolicy", {}).get("targetReplicatedJobs")
    deciding = [kind for kind in kinds if not targets or kind["name"] in targets]
    restarts, status = jobset.get("status", {}).get("restarts", 0), {}
    stale = [
        job
        for job in jobs
        if "deletionTimestamp" in job["metadata"] or job["metadata"]["labels"][KEY + "restart-attempt"] != str(restarts)
    ]
    failures = [failure for job in jobs if (failure := holding(job, "Failed"))]
    if jobset["spec"].get("suspend") or stale:
        delete(jobs)
        jobs = []
    elif failures:
        action = action_for(policy, failures)
        counted = jobset.get("status", {}).get("restartsCountTowardsMax", 0)
        if action == "RestartJobSetAndIgnoreMaxRestarts":
            status = {"restarts": restarts + 1}
        elif action == "RestartJobSet" and counted < policy.get("maxRestarts", 0):
            status = {"restarts": restarts + 1, "restartsCountTowardsMax": counted + 1}
        else:
            reason = "FailJobSetFailurePolicyAction" if action == "FailJobSet" else "ReachedMaxRestarts"
            status = {"terminalState": "Failed", "conditions": [condition("Failed", True, reason, "jobset failed")]}
            delete(job for job in jobs if not holding(job, "Failed") and not holding(job, "Complete"))
    elif all(counts_of(kind, jobs)["succeeded"] == kind["replicas"] for kind in deciding):
        status = {"terminalState": "Completed", "conditions": [condition("Completed", True, "AllJobsCompleted")]}
        delete(job for job in jobs if not holding(job, "Complete"))
    elif replicated := next_to_start(kinds, jobs):
        start(jobset, replicated, restarts)
    counts = [counts_of(kind, jobs) for kind in kinds]
    if status or counts != jobset.get("status", {}).get("replicatedJobsStatus"):
        call("PATCH", f"{JOBSETS}/{name_of(jobset)}/status", {"status": status | {"replicatedJobsStatus": counts}})


def step():
    jobs, active = call("GET", JOBS)["items"], []
    for jobset in call("GET", JOBSETS)["items"]:
        if not (end := holding(jobset, "Completed") or holding(jobset, "Failed")):
            active.append(jobset)
        elif time.time() - datetime.fromisoformat(end["lastTransitionTime"]).timestamp() >= jobset["spec"].get(
            "ttlSecondsAfterFinished", 1e9
        ):
            call("DELETE", f"{JOBSETS}/{name_of(jobset)}")
    if active:
        admit(active)
    for jobset in active:
        reconcile(
            jobset,
            [job for job in jobs if job["metadata"].get("labels", {}).get(KEY + "jobset-name") == name_of(jobset)],
        )


while True:
    try:
        step()
    except (AssertionError, OSError, ValueError, http.client.HTTPException):
        traceback.print_exc()
        connection.close()
    time.sleep(0.4)
