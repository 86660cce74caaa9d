"""The state of a stand-in for Google Cloud. It is slow, adds defaults, omits fields, pages, and checks references."""

import copy
import itertools
import re
import time
from datetime import UTC, datetime
from urllib.parse import unquote

NUMBER = "123456789012"
PAGE = 2
ALWAYS_ON = ("serviceusage", "cloudresourcemanager")
KINDS = "networks|firewalls|addresses|subnetworks|resourcePolicies|routers|clusters|nodePools|instances|repositories"
LISTS = rf".*/({KINDS}|serviceAccounts|instanceTemplates|instanceGroupManagers|queuedResources)|b"
NAME_PARAMETERS = ("instanceId", "repositoryId", "queuedResourceId")
VERSIONS = ["1.34.1-gke.1829001", "1.34.10-gke.5", "1.35.2-gke.7", "1.35.4-gke.9", "1.36.2-gke.1368000"]
DEFAULT_ACCOUNT = f"serviceAccount:{NUMBER}-compute@developer.gserviceaccount.com"


class Refusal(Exception):
    def __init__(self, code, message, reason=""):
        self.code, self.body = code, {"error": {"code": code, "message": message, "errors": [{"reason": reason}]}}


def sparse(value):
    """As proto3 writes it: without what is false, zero or empty. A map of labels stays whole."""
    if isinstance(value, dict):
        return {
            name: field if name in ("labels", "resourceLabels") else sparse(field)
            for name, field in value.items()
            if field or field == {}
        }
    return [sparse(item) for item in value] if isinstance(value, list) else value


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def whole(name, collection):
    """A bare name is taken to be in the caller's own project."""
    return name[name.index("projects/") :] if "projects/" in name else collection + name


def minor(version):
    return int(version.split(".")[1])


class Cloud:
    def __init__(self, address, kubernetes):
        """`kubernetes` is the endpoint and the certificate that every cluster gets."""
        self.address, self.kubernetes, self.ids = address, kubernetes, itertools.count(1000)
        self.things, self.operations, self.pending, self.enabled, self.connection = {}, {}, [], set(), None
        self.created, self.policies, self.seconds, self.stages = [], {}, 0.15, []
        # The error that ends the creation of a pool, the permissions that are lacking, and the fields to leave out.
        self.pool_error, self.lacking, self.omitted = None, set(), set()
        # The objects and folders of each bucket, and whether the organization forbids external addresses.
        self.contents, self.needs_private_nodes = {}, False
        # The error that ends the first try at a peering.
        self.peering_error = None
        # While this is true, no operation ends.
        self.is_held = lambda: False

    def find(self, api, ending):
        (thing,) = [thing for (own, path), thing in self.things.items() if own == api and path.endswith(ending)]
        return thing

    def get(self, api, path):
        if (api, path) not in self.things:
            raise Refusal(404, f"The resource '{path}' was not found", "notFound")
        return self.things[api, path]

    def advance(self):
        for entry in [entry for entry in self.pending if entry[0] <= time.monotonic() and not self.is_held()]:
            self.pending.remove(entry)
            _, api, _, operation, effect = entry
            operation |= {"status": "DONE"} if api in ("compute", "container") else {"done": True}
            if error := effect():
                operation["error"] = error

    def operate(self, api, target, effect):
        name, scope = f"operation-{next(self.ids)}", re.match(r"projects/[^/]+/(global|\w+/[^/]+)|", target)[0]
        path = f"operations/{name}" if api.startswith("service") else f"{scope}/operations/{name}"
        operation = {"name": path}
        if api in ("compute", "container"):
            operation = {"name": name, "status": "RUNNING", "selfLink": self.link(api, path)}
        self.operations[path] = operation
        self.pending.append((time.monotonic() + self.seconds, api, target, operation, effect))
        return operation

    def poll(self, api, operation):
        """GKE tells the stages of its work. Here an operation lasts until each of `stages` has been seen."""
        if api != "container" or not self.stages:
            return operation
        stages = [{"name": "EARLIER", "status": "DONE"}, {"name": self.stages.pop(0), "status": "RUNNING"}]
        return operation | {"status": "RUNNING", "progress": {"stages": stages}}

    def link(self, api, path):
        return f"{self.address}/{api}/{'compute/' * (api == 'compute')}v1/{path}"

    def require_idle(self, api, path):
        """A cluster takes one operation at a time, or one for each pool."""
        for _, own, target, operation, _ in self.pending:
            if own == api and (f"{target}/".startswith(f"{path}/") or path.startswith(f"{target}/")):
                if api == "container":
                    raise Refusal(400, f"Cluster is running incompatible operation {operation['name']}.")
                raise Refusal(400, f"The resource '{path}' is not ready", "resourceNotReady")

    def show(self, api, path):
        thing = copy.deepcopy(self.get(api, path))
        if re.search(r"/clusters/[^/]+$", path):
            thing["nodePools"] = self.below(api, f"{path}/nodePools")
        for name in self.omitted:
            thing.get("config", {}).pop(name, None)
        return thing if api == "compute" else sparse(thing)

    def below(self, api, collection):
        pattern = collection.replace("/-/", "/[^/]+/") + "/[^/]+"
        return [self.show(api, path) for own, path in self.things if own == api and re.fullmatch(pattern, path)]

    def answer(self, api, verb, path, query, body):
        """`path` is below the API's version."""
        self.advance()
        path, _, action = path.replace(NUMBER, "my-project").partition(":")
        if api not in ALWAYS_ON and api not in self.enabled:
            raise Refusal(403, f"{api} has not been used in project {NUMBER} before", "SERVICE_DISABLED")
        if path in self.operations:
            return self.poll(api, self.operations[path])
        if api in (*ALWAYS_ON, "servicenetworking"):
            return getattr(self, api)(verb, path, action, query, body)
        if api == "storage" and path.endswith("/iam"):
            self.get(api, path.removesuffix("/iam"))
            return self.policy(path, body)
        if api == "storage" and re.match(r"b/[^/]+/(o|folders|managedFolders)", path):
            return self.content(verb, path, query)
        if action == "testIamPermissions" or path.endswith("/testPermissions"):
            asked = body["permissions"] if body else [query["permissions"]]
            return self.cloudresourcemanager(verb, path, action, query, {"permissions": asked})
        if action.endswith("IamPolicy"):
            self.get(api, path)
            return self.policy(path, body and body["policy"])
        if path.endswith("/serverConfig"):
            regular = {"channel": "REGULAR", "defaultVersion": VERSIONS[0], "validVersions": VERSIONS[-2::-1]}
            rapid = {"channel": "RAPID", "defaultVersion": VERSIONS[2], "validVersions": VERSIONS[::-1]}
            return {"channels": [rapid, regular], "validMasterVersions": VERSIONS[::-1]}
        if not re.fullmatch(LISTS, path):
            return self.show(api, path) if verb == "GET" else self.change(api, verb, path, action, body)
        if verb == "POST":
            return self.create(api, path, query, copy.deepcopy(body))
        found, start = self.below(api, path), int(query.get("pageToken", 0))
        field = "items" if api in ("compute", "storage") else path.rsplit("/", 1)[1]
        end = len(found) if api == "container" else start + PAGE
        return sparse({"nextPageToken": str(end) * (end < len(found))}) | ({field: found[start:end]} if found else {})

    def cloudresourcemanager(self, verb, path, action, query, body):
        if action.endswith("IamPolicy"):
            return self.policy(path, body.get("policy"))
        return sparse({"permissions": [each for each in body["permissions"] if each not in self.lacking]})

    def serviceusage(self, verb, path, action, query, body):
        api = path.rsplit("/", 1)[1].split(".")[0]
        if verb == "GET":
            name = path.replace("my-project", NUMBER)
            return {"name": name, "state": "ENABLED" if api in self.enabled or api in ALWAYS_ON else "DISABLED"}
        if api in self.enabled:
            return {"name": "operations/noop.DONE_OPERATION", "done": True}
        if any(entry[1] == "serviceusage" and entry[2] == path for entry in self.pending):
            raise Refusal(400, "Another activation or deactivation is in progress")
        return self.operate("serviceusage", path, lambda: self.enabled.add(api))

    def servicenetworking(self, verb, path, action, query, body):
        network = query.get("network") or body.get("network") or body["consumerNetwork"]
        if NUMBER not in network:
            raise Refusal(400, "The network must be named by its project's number")
        self.get("compute", network.replace(NUMBER, "my-project"))
        if verb == "GET":
            return sparse({"connections": [self.connection] * bool(self.connection)})
        if any(entry[1] == "servicenetworking" for entry in self.pending):
            raise Refusal(400, "There is a peering operation in progress on the local or peer network")
        for name in body.get("reservedPeeringRanges", []):
            self.get("compute", f"projects/my-project/global/addresses/{name}")
        if "consumerNetwork" in body and any(api == "lustre" for api, _ in self.things):
            raise Refusal(400, "Producer services are still using this connection.")
        if error := self.peering_error:
            self.peering_error = None
            return self.operate("servicenetworking", path, lambda: error)
        return self.operate(
            "servicenetworking", path, lambda: setattr(self, "connection", body if "network" in body else None)
        )

    def policy(self, path, new):
        """A write without an etag replaces the whole policy."""
        first = {"etag": "0", "bindings": [{"role": "roles/storage.admin", "members": ["user:owner@example.com"]}]}
        policy = self.policies.setdefault(path, first)
        if new is None:
            return policy
        if new.get("etag", policy["etag"]) != policy["etag"]:
            raise Refusal(412, "Precondition Failed", "conditionNotMet")
        policy |= new | {"etag": str(next(self.ids))}
        return policy

    def members(self, path, role):
        bindings = self.policies.get(path, {}).get("bindings", [])
        return [member for binding in bindings if binding["role"] == role for member in binding["members"]]

    def content(self, verb, path, query):
        _, bucket, kind, *name = path.split("/", 3)
        names = self.contents.setdefault((bucket, kind), [])
        if verb == "GET":
            rest = [name for name in sorted(names) if name > query.get("pageToken", "")]
            page = {"items": [{"name": name, "generation": "1"} for name in rest[:PAGE]]}
            return sparse(page | {"nextPageToken": rest[PAGE - 1] if len(rest) > PAGE else ""})
        name = unquote(name[0])
        if kind == "folders" and any(other != name and other.startswith(name) for other in names):
            raise Refusal(409, "The folder you tried to delete is not empty.", "conflict")
        names.remove(name)
        return {}

    def references(self, api, path, thing):
        """The Compute resources that it stands on."""
        region = "projects/my-project/regions/" + "-".join(path.split("/")[3].split("-")[:2]) if "/l" in path else ""
        networks = [thing.get("network")] + [each["network"] for each in thing.get("networks", [])]
        own = "projects/my-project/global/networks/"
        found = [whole(name, own) for name in networks if name and name != "default"]
        found += [whole(name, f"{region}/subnetworks/") for name in [thing.get("subnetwork")] if name]
        return found + [
            f"{region}/resourcePolicies/{name}" for name in [thing.get("placementPolicy", {}).get("policyName")] if name
        ]

    def create(self, api, collection, query, body):
        thing = body.get("cluster") or body.get("nodePool") or body.get("serviceAccount") or body
        if api == "iam":
            thing["name"] = f"{body['accountId']}@my-project.iam.gserviceaccount.com"
        if "cluster" in body:
            self.vet_cluster(thing)
        given = [name for parameter, name in query.items() if parameter in NAME_PARAMETERS]
        path = f"{collection}/{given[0] if given else thing['name']}"
        if (api, path) in self.things:
            raise Refusal(409, f"The resource '{path}' already exists", "alreadyExists")
        self.require_idle(api, path)
        for reference in self.references(api, path, thing):
            self.get("compute", reference)
            self.require_idle("compute", reference)
        if api == "lustre" and not self.connection:
            raise Refusal(400, "The network has no private services access")
        ready = getattr(self, f"new_{api}")(path, thing) or {}
        self.things[api, path] = thing
        self.created.append(path)
        if api in ("storage", "iam"):
            return thing
        error = self.pool_error if "/nodePools/" in path else None

        def effect():
            thing.update({"status": "ERROR"} if error else ready)
            return error

        return self.operate(api, path, effect)

    def vet_cluster(self, cluster):
        if cluster.get("initialClusterVersion", VERSIONS[0]) not in VERSIONS:
            raise Refusal(400, "Master version is unsupported.")
        if self.needs_private_nodes and not cluster["networkConfig"].get("defaultEnablePrivateNodes"):
            raise Refusal(412, "Constraint constraints/compute.vmExternalIpAccess violated", "conditionNotMet")

    def new_iam(self, path, thing):
        thing |= {"name": path, "email": thing["name"]}

    def new_compute(self, path, thing):
        thing |= {"id": str(next(self.ids)), "selfLink": self.link("compute", path), "creationTimestamp": now()}
        if "network" in thing:
            thing["network"] = self.link("compute", thing["network"])
        if "/networks/" in path:
            thing.setdefault("mtu", 1460)
        elif "/firewalls/" in path:
            thing |= {"priority": 1000, "disabled": False, "allowed": thing["allowed"][::-1]}
            thing.setdefault("sourceRanges", ["0.0.0.0/0"])
        elif "/addresses/" in path:
            thing["status"] = "RESERVING"
            return {"status": "RESERVED", "address": "10.100.0.0"}

    def new_container(self, path, thing):
        thing |= {"status": "PROVISIONING", "selfLink": self.link("container", path)}
        if "/nodePools/" in path:
            self.get("container", path.split("/nodePools/")[0])
            thing["version"] = "1.34.1-gke.1829001"
            thing["config"] |= {"imageType": "COS_CONTAINERD", "diskSizeGb": 100}
            thing["config"].setdefault("serviceAccount", "default")
            return {"status": "RUNNING"}
        for pool in thing.pop("nodePools"):
            own = f"{path}/nodePools/{pool['name']}"
            self.things["container", path] = thing
            self.things["container", own] = pool
            pool |= self.new_container(own, pool)
        thing["network"] = thing.get("network", "default").rsplit("/")[-1]
        thing.setdefault("addonsConfig", {})["gcePersistentDiskCsiDriverConfig"] = {"enabled": True}
        thing.setdefault("maintenancePolicy", {})["resourceVersion"] = "e3b0c442"
        thing |= {"id": str(next(self.ids)), "createTime": now(), "labelFingerprint": "a9dc16a7"}
        thing |= {"location": path.split("/")[3], "zone": path.split("/")[3]}
        thing["currentMasterVersion"] = thing.get("initialClusterVersion", "1.34.1-gke.1829001")
        thing["currentNodeVersion"] = thing["currentMasterVersion"]
        return {"status": "RUNNING"} | self.kubernetes

    def new_lustre(self, path, thing):
        thing |= {"name": path, "state": "CREATING", "createTime": now()}
        return {"state": "ACTIVE", "mountPoint": f"10.100.0.{next(self.ids) % 250}@tcp:/{thing['filesystem']}"}

    def new_file(self, path, thing):
        thing |= {"name": path, "state": "CREATING", "createTime": now()}
        return {"state": "READY", "networks": [thing["networks"][0] | {"ipAddresses": ["10.101.0.2"]}]}

    def new_artifactregistry(self, path, thing):
        thing |= {"name": path, "mode": "STANDARD_REPOSITORY", "createTime": now()}

    def new_storage(self, path, thing):
        thing |= {"projectNumber": NUMBER}
        thing |= {"location": thing["location"].upper(), "storageClass": "STANDARD", "timeCreated": now()}

    def change(self, api, verb, path, action, body):
        if path.endswith("/expandIpCidrRange"):
            path = path.rsplit("/", 1)[0]
        thing = self.get(api, path)
        self.require_idle(api, path)
        if verb == "DELETE":
            return self.delete(api, path, thing)
        update = self.gke_update(thing, action, copy.deepcopy(body)) if api == "container" else body
        if api in ("storage", "artifactregistry"):
            thing |= update
            return thing
        return self.operate(api, path, lambda: thing.update(update))

    def gke_update(self, thing, action, body):
        if action == "setResourceLabels":
            if body.get("labelFingerprint") != thing["labelFingerprint"]:
                raise Refusal(412, "Labels could not be set due to fingerprint mismatch", "conditionNotMet")
            return body | {"labelFingerprint": str(next(self.ids))}
        if action == "setMaintenancePolicy":
            if body["maintenancePolicy"].get("resourceVersion") != thing["maintenancePolicy"]["resourceVersion"]:
                raise Refusal(412, "The policy has changed", "conditionNotMet")
            return {"maintenancePolicy": body["maintenancePolicy"] | {"resourceVersion": str(next(self.ids))}}
        if action:
            return {"initialNodeCount": body["nodeCount"]} if action == "setSize" else body
        if "nodeNetworkConfig" in body:
            return {"networkConfig": thing.get("networkConfig", {}) | body["nodeNetworkConfig"]}
        if "update" not in body:
            return {"config": thing["config"] | {name: body[name] for name in body.keys() - {"nodeVersion"}}}
        if len(body["update"]) != 1:
            raise Refusal(400, "Only one field can be updated at a time")
        ((name, value),) = body["update"].items()
        name = name[7].lower() + name[8:]
        if name == "masterVersion":
            if value not in VERSIONS or minor(value) > minor(thing["currentMasterVersion"]) + 1:
                raise Refusal(400, "Master cannot be upgraded to this version.")
            return {"currentMasterVersion": value}
        if name == "defaultEnablePrivateNodes":
            return {"networkConfig": thing["networkConfig"] | {name: value}}
        return {name: thing.get(name, {}) | value}

    def delete(self, api, path, thing):
        users = [own for (kind, own), other in self.things.items() if path in self.references(kind, own, other)]
        if self.connection and "/addresses/" in path and thing["name"] in self.connection["reservedPeeringRanges"]:
            users.append("the peering")
        if users:
            message = f"The resource '{path}' is already being used by '{users[0]}'"
            raise Refusal(400, message, "resourceInUseByAnotherResource")

        def effect():
            for key in [key for key in self.things if key[0] == api and f"{key[1]}/".startswith(f"{path}/")]:
                del self.things[key]

        if api == "storage" and any(self.contents.get((thing["name"], kind)) for kind in ("o", "folders")):
            raise Refusal(409, "The bucket you tried to delete is not empty.", "conflict")
        if api in ("storage", "iam"):
            return effect() or {}
        thing |= {"container": {"status": "STOPPING"}, "lustre": {"state": "DELETING"}}.get(api, {})
        return self.operate(api, path, effect)
