# Adds the sidecar to every new Ray pod in namespaces labelled logsidecar/inject=true.
# Set the image below. This file is for Kubernetes 1.34 and 1.35; from 1.36 on, apply the folder
# with `kubectl apply -k`.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: logsidecar
spec:
  failurePolicy: Ignore # a pod without the sidecar is better than no pod
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchExpressions:
        - {key: ray.io/node-type, operator: In, values: [head, worker]}
        - {key: logsidecar/inject, operator: NotIn, values: ["false"]}
  matchConditions:
    - name: has-no-sidecar-yet
      expression: |-
        !object.spec.containers.exists(c, c.name == "logsidecar") &&
        !object.spec.?initContainers.orValue([]).exists(c, c.name == "logsidecar")
    # A subPathExpr refers to Ray's variables. The sidecar lacks them and would never start.
    - name: mount-can-be-shared
      expression: |-
        !object.spec.containers[0].?volumeMounts.orValue([]).exists(m,
          m.mountPath in ["/tmp/ray", "/tmp/ray/"] && has(m.subPathExpr))
  variables:
    - name: image
      expression: '"logsidecar:0.3.0"'
    - name: ray
      expression: object.spec.containers[0]
    - name: rayMounts
      expression: |-
        variables.ray.?volumeMounts.orValue([]).filter(m, m.mountPath in ["/tmp/ray", "/tmp/ray/"])
    # KubeRay adds a mount at /tmp/ray beside one at /tmp/ray/, and the later hides the earlier.
    - name: rayMount
      expression: variables.rayMounts[size(variables.rayMounts) - 1]
    - name: rayEnv
      expression: variables.ray.?env.orValue([])
    - name: rotationIndex
      expression: variables.rayEnv.map(e, e.name).lastIndexOf("RAY_ROTATION_MAX_BYTES")
    - name: zoneIndex
      expression: variables.rayEnv.map(e, e.name).lastIndexOf("TZ")
    - name: zonePath
      expression: |-
        "/spec/containers/0/env/" +
          string(variables.zoneIndex < 0 ? size(variables.rayEnv) : variables.zoneIndex)
    # KubeRay adds this container to the head, with neither Ray's zone nor Ray's volume.
    - name: autoscalerIndex
      expression: object.spec.containers.map(c, c.name).indexOf("autoscaler")
    - name: autoscaler
      expression: object.spec.containers[variables.autoscalerIndex]
    - name: autoscalerPath
      expression: '"/spec/containers/" + string(variables.autoscalerIndex) + "/"'
    # They are removed by index, so the later one must go first.
    - name: autoscalerMounts
      expression: |-
        ["/tmp/ray", "/tmp/ray/"].map(path,
          variables.autoscaler.?volumeMounts.orValue([]).map(m, m.mountPath).indexOf(path))
    - name: uid
      expression: |-
        variables.ray.?securityContext.?runAsUser
          .or(object.spec.?securityContext.?runAsUser).orValue(1000)
  mutations:
    # One mutation, so that rotation is never turned off in a pod that gets no sidecar.
    # The values of a CEL map must be of one type, which is what each dyn() is for.
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          (has(object.spec.initContainers) ? [] :
            [JSONPatch{op: "add", path: "/spec/initContainers", value: []}]) +
          (has(object.spec.volumes) ? [] :
            [JSONPatch{op: "add", path: "/spec/volumes", value: []}]) +
          (has(variables.ray.env) ? [] :
            [JSONPatch{op: "add", path: "/spec/containers/0/env", value: []}]) +
          (has(variables.ray.volumeMounts) ? [] :
            [JSONPatch{op: "add", path: "/spec/containers/0/volumeMounts", value: []}]) +

          [JSONPatch{op: "add", path: "/spec/initContainers/0", value: {
            "name": dyn("logsidecar"),
            "image": dyn(variables.image),
            "restartPolicy": dyn("Always"),
            "env": dyn([
              ["POD", "metadata.name"],
              ["NAMESPACE", "metadata.namespace"],
              ["NODE", "spec.nodeName"],
              ["CLUSTER", "metadata.labels['ray.io/cluster']"],
              ["GROUP", "metadata.labels['ray.io/group']"]
            ].map(e, {"name": dyn(e[0]), "valueFrom": dyn({"fieldRef": {"fieldPath": e[1]}})}) + [
              ["LOGSIDECAR_LABELS",
                "pod=$(POD),namespace=$(NAMESPACE),node=$(NODE),cluster=$(CLUSTER),group=$(GROUP)"],
              ["LOGSIDECAR_SETTINGS_FROM", "/etc/logsidecar"],
              ["LOGSIDECAR_DIR", "/tmp/ray"],
              ["LOGSIDECAR_DISK_BYTES", "2GiB"],
              ["LOGSIDECAR_WHEN_FULL", "drop-oldest"],
              ["LOGSIDECAR_WHEN_SINK_INVALID", "outage"],
              ["LOGSIDECAR_DRAIN_UNTIL_KILLED", "true"],
              ["LOGSIDECAR_TERMINATION_LOG", "/dev/termination-log"],
              ["LOGSIDECAR_LISTEN", ":9464"]
            ].map(e, {"name": dyn(e[0]), "value": dyn(e[1])})),
            "ports": dyn([{"name": dyn("log-metrics"), "containerPort": dyn(9464)}]),
            "livenessProbe": dyn({
              "httpGet": dyn({"path": dyn("/healthz"), "port": dyn(9464)}),
              "periodSeconds": dyn(30),
              "timeoutSeconds": dyn(10),
              "failureThreshold": dyn(5)
            }),
            "resources": dyn({
              "requests": {"cpu": "100m", "memory": "128Mi"},
              "limits": {"cpu": "100m", "memory": "128Mi"}
            }),
            "securityContext": dyn({
              "runAsUser": dyn(variables.uid),
              "runAsGroup": dyn(100),
              "runAsNonRoot": dyn(variables.uid != 0),
              "readOnlyRootFilesystem": dyn(true),
              "allowPrivilegeEscalation": dyn(false),
              "capabilities": dyn({"drop": ["ALL"]}),
              "seccompProfile": dyn({"type": "RuntimeDefault"})
            }),
            "terminationMessagePolicy": dyn("FallbackToLogsOnError"),
            "volumeMounts": dyn([size(variables.rayMounts) == 0 ?
              {"name": "logsidecar", "mountPath": "/tmp/ray"} :
              {"name": string(variables.rayMount.name), "mountPath": "/tmp/ray",
                "subPath": string(variables.rayMount.?subPath.orValue(""))}])
          }}] +

          [JSONPatch{op: "add", path: "/spec/initContainers/0/volumeMounts/-", value: {
            "name": dyn("logsidecar-settings"),
            "mountPath": dyn("/etc/logsidecar"),
            "readOnly": dyn(true)
          }}] +
          (object.spec.?volumes.orValue([]).exists(v, v.name == "logsidecar-settings") ? [] :
            [JSONPatch{op: "add", path: "/spec/volumes/-", value: {
              "name": dyn("logsidecar-settings"),
              "projected": dyn({"sources": [
                {"configMap": {"name": dyn("logsidecar"), "optional": dyn(true)}},
                {"secret": {"name": dyn("logsidecar"), "optional": dyn(true)}}
              ]})
            }}]) +

          (size(variables.rayMounts) > 0 ? [] : [
            JSONPatch{op: "add", path: "/spec/volumes/-",
              value: {"name": dyn("logsidecar"), "emptyDir": dyn({})}},
            JSONPatch{op: "add", path: "/spec/containers/0/volumeMounts/-",
              value: {"name": "logsidecar", "mountPath": "/tmp/ray"}}
          ]) +

          (variables.zoneIndex >= 0 ? [] :
            [JSONPatch{op: "add", path: variables.zonePath, value: {"name": "TZ", "value": "UTC"}}]) +
          [JSONPatch{op: "copy", path: "/spec/initContainers/0/env/-", from: variables.zonePath}] +

          [JSONPatch{
            op: variables.rotationIndex < 0 ? "add" : "replace",
            path: "/spec/containers/0/env/" +
              (variables.rotationIndex < 0 ? "-" : string(variables.rotationIndex)),
            value: {"name": "RAY_ROTATION_MAX_BYTES", "value": "0"}
          }] +

          (variables.autoscalerIndex < 0 ? [] :
            (has(variables.autoscaler.env) ? [] :
              [JSONPatch{op: "add", path: variables.autoscalerPath + "env", value: []}]) +
            (has(variables.autoscaler.volumeMounts) ? [] :
              [JSONPatch{op: "add", path: variables.autoscalerPath + "volumeMounts", value: []}]) +
            [variables.autoscaler.?env.orValue([]).map(e, e.name).lastIndexOf("TZ")].map(i, i >= 0,
              JSONPatch{op: "remove", path: variables.autoscalerPath + "env/" + string(i)}) +
            [variables.autoscalerMounts.max(), variables.autoscalerMounts.min()].map(i, i >= 0,
              JSONPatch{op: "remove", path: variables.autoscalerPath + "volumeMounts/" + string(i)}) +
            [JSONPatch{op: "copy", path: variables.autoscalerPath + "env/-", from: variables.zonePath},
              JSONPatch{op: "copy", path: variables.autoscalerPath + "volumeMounts/-",
                from: "/spec/initContainers/0/volumeMounts/0"}])
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: logsidecar
spec:
  policyName: logsidecar
  matchResources:
    namespaceSelector:
      matchLabels:
        logsidecar/inject: "true"
